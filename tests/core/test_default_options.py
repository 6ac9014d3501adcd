"""What `Config()` costs, and what its options do."""

import numpy as np
import pytest

from asdm2core import Config, export_state, init, step
from tests.support import Bowl, Regression, Run, each

from .classifier import Classifier


def floats_in_state(shapes, config):
    state = init([np.zeros(shape, "float32") for shape in shapes], config)
    return sum(np.size(x) for x in export_state(state, config)["state"].values())


def test_a_finished_gradient_is_all_that_a_step_needs():
    problem = Regression()
    run = Run.start(problem.start, Config())
    theta, state = run.theta, run.state
    for t in range(30):
        theta, state, _ = step(theta, state, Config(), gradient=problem.grad(t)(theta))
    np.testing.assert_array_equal(theta, run.train(problem, 30, hvp=pytest.fail).theta)


@pytest.mark.parametrize(
    "setting", [{"nesterov": True}, {"delta": 0.1}, {"t0": 3}, {"normalizer": "none"}], ids=str
)
def test_a_setting_that_the_default_would_ignore_is_refused(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))}.* is for the paper's tuner"):
        Config(**setting)
    assert Config.paper("n", **setting)


@pytest.mark.parametrize(
    ("shape", "most"),
    [((1024, 1024), 3.26), ((256, 256), 4.01), ((50257, 64), 3.01), ((1009, 1013), 3.3)],
)
def test_memory_is_bounded(shape, most):
    size = np.prod(shape)
    assert floats_in_state([shape], Config(normalizer="diagonal")) < 3.01 * size
    assert floats_in_state([shape], Config()) < most * size


@pytest.mark.parametrize("width", [67, 101, 134, 8192])
def test_every_width_is_whitened(width):
    rows, columns = init(np.zeros((width, 600), "float32"), Config()).factors.roots
    assert rows.shape[0] * rows.shape[1] >= width
    assert min(rows.shape[1], columns.shape[1]) >= 32


def test_entries_without_a_gradient_stay_as_they_are():
    problem, mask = Bowl([(6, 6)]), np.tri(6)
    run = Run.start(problem.start, Config())
    for t in range(200):
        run = run.step(lambda theta, t=t: [mask * problem.grad(t)(theta)[0]])
    np.testing.assert_array_equal(run.theta[0][mask == 0], problem.start[0][mask == 0])
    np.testing.assert_allclose(run.theta[0][mask == 1], 1, atol=0.1)


DRAWS = {
    "normal": (lambda rng, n: rng.standard_normal(n), True),
    "uniform": (lambda rng, n: rng.uniform(-1, 1, n), True),
    "orthogonal": (lambda rng, n: np.linalg.qr(rng.standard_normal(n))[0], True),
    "zero": (lambda rng, n: np.zeros(n), True),
    "rows of unequal size": (lambda rng, n: rng.normal(0, rng.uniform(1, 2, (n[0], 1)), n), False),
    "off center": (lambda rng, n: rng.normal(0.1, 1, n), False),
}


@each("draw", DRAWS)
def test_fresh_weights_are_told_from_trained_ones_at_the_first_step(draw):
    """`init` sees other weights, as when pretrained ones are loaded after it."""
    rng, (make, fresh) = np.random.default_rng(0), draw
    theta = [make(rng, (200, 100)), np.ones(100), rng.standard_normal((100, 3))]
    state = init([rng.standard_normal(x.shape) for x in theta], Config())
    _, state, _ = step(theta, state, Config(), gradient=[np.ones_like(x) for x in theta])
    assert state.tuner.table[:, 0].tolist() == [fresh, fresh, True]
    np.testing.assert_array_equal(state.tuner.start[0], theta[0])


def test_whitening_beats_the_diagonal_on_correlated_inputs():
    rng = np.random.default_rng(0)
    problem = Regression(noise=0.0)
    turn = np.linalg.qr(rng.standard_normal((12, 12)))[0]
    problem.x = rng.standard_normal((256, 12)) * np.logspace(-2, 0, 12) @ turn
    problem.target = rng.standard_normal((12, 6))
    problem.y, start = problem.x @ problem.target, np.zeros((12, 6))
    matrix, diagonal = (
        problem.error(Run.start(start, Config(normalizer=name)).train(problem, 400).answer)
        for name in ("matrix", "diagonal")
    )
    assert matrix < 0.2 * diagonal


def test_a_decaying_multiplier_is_not_tuned_away():
    problem = Classifier(noisy=0.5)
    start = Run.start(problem.start, Config()).train(problem, 300)
    steady, run = start.train(problem, 500), start
    for k in np.linspace(1, 0.02, 400):
        run = run.train(problem, 1, multiplier=k)
    run = run.train(problem, 100, multiplier=0.02)
    assert run.info.rate < 0.1 * steady.info.rate


def test_a_multiplier_of_zero_holds_its_array_still():
    problem = Bowl([(3, 2), (4,)])
    run = Run.start(problem.start, Config()).train(problem, 200, multiplier=[1.0, 0.0])
    np.testing.assert_allclose(run.answer[0], 1, atol=0.1)
    np.testing.assert_array_equal(run.answer[1], problem.start[1])


def test_the_cap_holds_for_each_tensor():
    problem = Bowl([(30, 2), (4,)])
    run = Run.start(problem.start, Config(max_step_size=1e-3)).train(problem, 100)
    assert 0.99e-3 < run.info.step_size * run.state.shares.max() <= 1e-3


@pytest.mark.parametrize("cap", [None, 1e-4])
def test_weight_decay_acts_as_under_adamw_at_a_usual_rate(cap):
    problem = Regression()
    run = Run.start([problem.start, np.ones(2)], Config(weight_decay=0.1, max_step_size=cap))
    for t in range(500):
        run = run.step(lambda theta, t=t: [problem.grad(t)(theta[0]), np.zeros(2)])
    as_adamw = -0.1 * sum(min(info.rate, 1e-3 / 0.3) for info in run.infos)
    np.testing.assert_allclose(np.log(run.theta[1]), as_adamw, rtol=0.15)


def test_the_cap_holds_and_is_reached():
    problem = Regression("float32")
    run = Run.start(problem.start, Config(max_step_size=1e-4)).train(problem, 300)
    assert 0.99e-4 < max(info.step_size for info in run.infos) <= 1e-4
