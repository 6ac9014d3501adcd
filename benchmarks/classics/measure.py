"""Minibatch and full-batch methods on one small classifier, by gradients and by time.

Work is counted in passes: one gradient or one Hessian-vector product on the whole set.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy import optimize

from asdm2.numpy import ASDM2
from asdm2core import Config

from ..harness import machine
from ..harness.jax_training import finished
from ..harness.store import Record
from ..paper import networks
from ..paper.measure import start
from ..paper.methods import Classic
from ..paper.published import BATCH

DATASET = "robot"
HIDDEN = 8  # 236 parameters, few enough for a dense Hessian.
FULL_BATCH = {
    "Conjugate gradient": "CG",
    "L-BFGS": "L-BFGS-B",
    "Newton": "trust-exact",
    "Newton-CG": "trust-ncg",
}

_POINTS = 60
_COUNTED_STEPS = 2000


def _gradient_counts(config: Config, steps: np.ndarray) -> np.ndarray:
    """Return the gradients and products that ASDM2 has asked for by each of `steps`.

    They depend on the step's number alone, and cannot be counted under `jit`. So count them on a
    toy problem, and continue at the rate of the second half of that run.
    """
    random, optimizer = np.random.default_rng(0), ASDM2(np.ones((2, 2)), config)
    counts = [0]

    def gradient(noise: np.ndarray, theta: np.ndarray) -> Any:
        counts[-1] += 1
        return theta - noise

    for noise in random.normal(size=(_COUNTED_STEPS, 2, 2)):
        counts.append(counts[-1])
        optimizer.step(partial(gradient, noise))
    rate = (counts[-1] - counts[_COUNTED_STEPS // 2]) / (_COUNTED_STEPS / 2)
    beyond = np.maximum(0, steps - _COUNTED_STEPS)
    return np.asarray(np.take(counts, steps - beyond) + rate * beyond)


def minibatch(path: Path, entrant: Classic | Config, passes: int, seed: int, device: str) -> Record:
    """Take as many steps on minibatches as make `passes` over the data."""
    rows = networks.one_hot_rows(path)
    network = networks.classifier(rows, HIDDEN)
    training, batches = start(rows, network, entrant, seed, device)
    error, data = jax.jit(network.error), jax.device_put(rows)
    length = int(np.ceil(passes * len(rows.x) / BATCH))
    steps = np.unique(np.geomspace(min(20, length), length, _POINTS).round().astype(int))
    seconds, losses = [], []
    for gap in np.diff(steps, prepend=0):
        seconds.append(training.advance(batches.draw(gap)))
        losses.append(float(error(training.answer(), *data)))
    gradients = _gradient_counts(entrant, steps) if isinstance(entrant, Config) else steps
    return {
        "passes": (gradients * BATCH / len(rows.x)).tolist(),
        "seconds": np.cumsum(seconds).tolist(),
        "loss": losses,
    }


def full_batch(path: Path, method: str, passes: int, seed: int, device: str) -> Record:
    """Run one of SciPy's methods until it has spent `passes`, in the float64 that it expects."""
    rows = networks.one_hot_rows(path)
    network = networks.classifier(rows, HIDDEN)
    with jax.enable_x64(True):
        params = network.init(np.random.default_rng(seed))
        first, unravel = ravel_pytree(jax.tree.map(np.float64, params))
        data = jax.device_put(jax.tree.map(np.float64, rows))

        def loss(theta: jax.Array, data: Any) -> jax.Array:
            return network.error(unravel(theta), *data)

        def product(theta: jax.Array, v: jax.Array, data: Any) -> Any:
            return jax.jvp(lambda theta: jax.grad(loss)(theta, data), (theta,), (v,))[1]

        def hessian(theta: jax.Array, data: Any) -> Any:
            return jax.lax.map(lambda v: product(theta, v, data), jax.numpy.eye(len(theta)))

        spent = 0

        def counted(function: Callable[..., Any], cost: int, *example: Any) -> Callable[..., Any]:
            compiled = jax.jit(function)
            finished(compiled(*example, data))

            def call(*arguments: np.ndarray) -> Any:
                nonlocal spent
                spent += cost
                return jax.tree.map(np.array, compiled(*arguments, data))

            return call

        theta = np.array(first)
        objective = counted(jax.value_and_grad(loss), 1, theta)
        curvature = {}
        if method == "Newton":
            curvature["hess"] = counted(hessian, len(theta), theta)
        elif method == "Newton-CG":
            curvature["hessp"] = counted(product, 1, theta, theta)
        return _minimize(method, objective, theta, curvature, lambda: spent, passes, device)


def _minimize(
    method: str,
    objective: Callable[..., Any],
    theta: np.ndarray,
    curvature: dict[str, Callable[..., Any]],
    spent: Callable[[], int],
    passes: int,
    device: str,
) -> Record:
    clock = machine.clock(device)
    trace: list[tuple[int, float, float]] = []
    began = clock()

    def note(intermediate_result: optimize.OptimizeResult) -> None:  # SciPy goes by this name.
        trace.append((spent(), clock() - began, float(intermediate_result.fun)))
        if spent() >= passes:
            raise StopIteration

    optimize.minimize(
        objective,
        theta,
        method=FULL_BATCH[method],
        jac=True,
        tol=1e-14,  # The budget ends the run, not a tolerance.
        options={"maxiter": passes},
        callback=note,
        **curvature,
    )
    kept = np.unique(np.geomspace(1, len(trace), 2 * _POINTS).round().astype(int)) - 1
    columns = zip(*(trace[index] for index in kept), strict=True)
    return dict(zip(("passes", "seconds", "loss"), columns, strict=True))
