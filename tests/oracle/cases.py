"""The problems of the golden traces. To add one, add an entry and run `python -m tests.oracle`.

JAX compiles once for each pair of a config and a model, so cases share them where they can.
"""

from dataclasses import asdict
from functools import partial

import numpy as np

from asdm2core import Config

MATRICES = [(3, 4), (4,), (4, 2), (2,)]
FOLDED = [(2, 2, 3), (1, 3), (3,), ()]  # a kernel, a row, a vector and a scalar


def problem(config, model, shapes, *, products="exact", steps=40, scales=None, start=0.5, seed=0):
    """A noisy regression. `scales` maps a step to the factor of the loss from there on."""
    # RandomState's stream is frozen across NumPy versions, and Generator's is not.
    rng = np.random.RandomState(seed)
    sizes = [int(np.prod(shape)) for shape in shapes]
    if model == "network":
        inputs, outputs = sizes[0] // sizes[1], (sizes[3],)
    else:
        inputs, outputs = shapes[0][0], shapes[0][1:]
    x = rng.standard_normal((32, inputs))
    y = np.tanh(x @ rng.standard_normal((inputs, *outputs)))
    y += 0.2 * rng.standard_normal(y.shape)
    return {
        "config": asdict(config),
        "model": model,
        "products": products,
        "steps": steps,
        "batch_size": 8,
        "loss_scales": {str(step): str(scale) for step, scale in (scales or {}).items()},
        "theta": [np.round(start * rng.standard_normal(shape), 3).tolist() for shape in shapes],
        "x": x.round(3).tolist(),
        "y": y.round(3).tolist(),
    }


paper = Config.paper
EAGER = {"delta": 0.05, "rho": 0.99, "t0": 5}
EXTRAS = {"nesterov": True, "weight_decay": 0.05, "clip_norm": 0.8, **EAGER}
NAN = float("nan")
default_network = partial(problem, Config(), "network", MATRICES, seed=1)


def pretrained(case):
    """The first matrix gets heavy tails, as training would give it."""
    first = np.array(case["theta"][0])
    return case | {"theta": [np.round(2 * first**5, 3).tolist(), *case["theta"][1:]]}


def with_unused_input(case):
    """A row of the first matrix has a gradient only in one batch of four."""
    return case | {"x": [[row[0] * (i < 8), *row[1:]] for i, row in enumerate(case["x"])]}


def noiseless(case):
    """Each batch is the whole of a problem with an exact solution, far from a start off center."""
    x, shape = np.array(case["x"][:8]), np.shape(case["theta"][0])
    theta = [(1 + 0.1 * np.array(case["theta"][0])).round(3).tolist()]
    return case | {
        "x": x.tolist(),
        "y": (x @ np.full(shape, 0.7)).round(3).tolist(),
        "theta": theta,
    }


CASES = {
    "default_plain": default_network(steps=60),
    "default_blocks": problem(
        Config(block=2, weight_decay=0.05, clip_norm=0.8, max_step_size=0.005), "network", FOLDED
    ),
    "default_odd_widths": with_unused_input(
        problem(Config(block=5), "network", [(11, 7), (7,), (7, 3), (3,)], steps=50)
    ),
    "default_fine_tune": pretrained(
        problem(Config(), "network", [(11, 7), (7,), (7, 3), (3,)], steps=90)
    ),
    "default_full_batch": noiseless(problem(Config(), "square", [(4, 5)], steps=32)),
    "default_diagonal": problem(Config(normalizer="diagonal"), "square", [(3, 2)], steps=60),
    "default_long": problem(Config(max_step_size=1e-4), "square", [(3, 2)], steps=1300, start=0.02),
    "default_bad_batches": default_network(
        scales={1: 0, 2: 1e-25, 8: NAN, 9: 1e-25, 15: 1e-21, 16: 1e-25, 22: 1e-5, 23: 1e-25},
    ),
    "default_bad_run": default_network(scales={25: NAN, 38: 1}, steps=45),
    "default_restart": default_network(scales={1: 1e5, 2: 1}, steps=20, seed=2),
    "default_burst": default_network(scales={50: 1e15, 56: 1}, steps=110),
    "default_late_start": problem(
        Config(), "square", [(4,)], scales={1: 0, 21: 1}, steps=60, start=0.02
    ),
    "default_loss_grows": problem(
        Config(), "square", [(4,)], scales={30: 10}, steps=80, start=0.02
    ),
    "default_loss_shrinks": problem(
        Config(), "square", [(4,)], scales={18: 0.01}, steps=80, start=0.02
    ),
    "default_dead_layer": problem(Config(normalizer="diagonal"), "network", MATRICES)
    | {"theta": [np.zeros(shape).tolist() for shape in MATRICES[:3]] + [[0.5, -1.0]]},
    # A loss that changes its sign leads the weights away and back, as an opponent would.
    "default_circling": problem(
        Config(max_step_size=1e-4),
        "square",
        [(4,)],
        scales={45: -1, 90: 1, 135: -1},
        steps=150,
        start=0.002,
    ),
    "default_kinks": problem(Config(), "absolute", [(3, 2)], start=4.0, steps=60),
    "b_plain": problem(paper("b"), "network", MATRICES),
    "n_plain": problem(paper("n"), "network", FOLDED),
    "b_guards": problem(
        paper("b", c=100.0, lambda_min=0.7, **EAGER), "network", FOLDED, products="differences"
    ),
    "n_guards": problem(paper("n", c=3.0, **EAGER), "network", MATRICES, products="differences"),
    "b_extras": problem(paper("b", max_step_size=0.2, **EXTRAS), "network", MATRICES),
    "n_extras": problem(paper("n", max_step_size=0.04, **EXTRAS), "network", FOLDED),
    "b_short_memory": problem(paper("b", c=0.5, delta=0.3, t0=6), "square", [(4,)], steps=30),
    "n_no_averaging": problem(
        paper("n", delta=0.5, t0=3, max_step_size=0.05, c=20.0),
        "square",
        [(4,)],
        start=4.0,
        steps=20,
    ),
    "b_far_start": problem(paper("b"), "soft", [(4,)], start=8.0, steps=6),
    "n_no_curvature": problem(paper("n"), "absolute", [(3, 2)], steps=15),
    "b_tiny_loss": problem(paper("b"), "network", MATRICES, scales={1: 1e-25}, steps=15),
    "n_huge_loss": problem(paper("n"), "network", FOLDED, scales={1: 1e20}, steps=15),
    "b_loss_grows": problem(paper("b"), "network", MATRICES, scales={15: 1e6}, steps=25),
    "n_bad_batches": problem(
        paper("n"),
        "network",
        FOLDED,
        scales={1: 0, 2: NAN, 3: 1, 5: 0, 6: 1, 8: NAN, 9: 1, 17: 1e20, 18: 1, 20: 0, 21: 1},
        steps=25,
    ),
    "b_restart": problem(paper("b"), "network", MATRICES, scales={14: 1e12}, steps=30),
    "n_bad_first_batch": problem(paper("n"), "network", FOLDED, scales={1: 1e12, 2: 1}, steps=20),
}
