"""What `Config()` costs, and what its options do."""

from itertools import pairwise

import numpy as np
import pytest

from asdm2core import Config, _targets, export_state, init
from tests.support import Bowl, Regression, Run

from .classifier import Classifier


def floats_in_state(shapes, config):
    state = init([np.zeros(shape, "float32") for shape in shapes], config)
    return sum(np.size(x) for x in export_state(state, config)["state"].values())


def test_few_steps_evaluate_twice_and_none_needs_a_product():
    problem, calls = Regression(), []
    run = Run.start(problem.start, Config())
    for t in range(1000):
        before = len(calls)
        run = run.step(lambda w, t=t: calls.append(t) or problem.grad(t)(w), hvp=pytest.fail)
        assert len(calls) - before == 1 + run.info.measured
    assert len(calls) < 1120


@pytest.mark.parametrize(
    "shape", [(128, 128), (50257, 64), (16, 4096), (1009, 1013), (64, 32, 3, 3)]
)
def test_memory_is_bounded_for_any_shape(shape):
    size = np.prod(shape)
    assert floats_in_state([shape], Config(normalizer="diagonal")) < 3.01 * size
    assert floats_in_state([shape], Config()) < 8.1 * size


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


def far_and_near(steps, multiplier=1.0, **settings):
    """Two arrays under equal noise: one has a long way to go, and the other none."""
    rng, run = np.random.default_rng(0), Run.start([np.zeros(30), np.zeros(30)], Config(**settings))
    for noise in rng.standard_normal((steps, 2, 30)):
        run = run.step(
            lambda theta, noise=noise: [(theta[0] - 1e3) / 1e3 + noise[0], theta[1] + noise[1]],
            multiplier=multiplier,
        )
    return run


def test_a_tensor_that_drifts_gets_more_of_the_rate():
    balanced, plain = far_and_near(500), far_and_near(500, balance=0.0)
    assert balanced.state.shares[0] > 10 * balanced.state.shares[1]
    assert balanced.answer[0].mean() > 900
    assert balanced.theta[1].std() < 0.5 * plain.theta[1].std()
    np.testing.assert_array_equal(plain.state.shares, 1)


def test_a_tensor_does_not_win_back_what_its_multiplier_took():
    assert far_and_near(500, multiplier=[0.1, 1.0]).state.shares[0] < 1.3


def test_the_cap_holds_for_each_tensor():
    run = far_and_near(300, max_step_size=1e-2)
    assert 0.99e-2 < run.info.step_size * run.state.shares.max() <= 1e-2


def test_weight_decay_shrinks_what_has_no_gradient():
    problem = Regression()
    run = Run.start([problem.start, np.ones(2)], Config(weight_decay=0.1, trend=0.0))
    for t in range(500):
        run = run.step(lambda theta, t=t: [problem.grad(t)(theta[0]), np.zeros(2)])
    as_adamw = -0.1 * sum(info.rate for info in run.infos)
    np.testing.assert_allclose(np.log(run.theta[1]), as_adamw, rtol=0.15)


def test_the_cap_holds_and_is_reached():
    problem = Regression("float32")
    run = Run.start(problem.start, Config(max_step_size=1e-4)).train(problem, 300)
    assert 0.99e-4 < max(info.step_size for info in run.infos) <= 1e-4


def test_only_measuring_steps_change_the_settings():
    problem = Regression()
    infos = Run.start(problem.start, Config()).train(problem, 300).infos
    changed = [a[:4] != b[:4] for a, b in pairwise(infos)]
    assert changed == [info.measured for info in infos[1:]]


def rate_on_noisy_labels():
    """The late rate of a logistic regression that cannot fit its data."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4096, 20))
    y = np.eye(8)[(x @ rng.standard_normal((20, 8)) / 2 + rng.gumbel(size=(4096, 8))).argmax(1)]

    def gradient(w, rows):
        p = np.exp(x[rows] @ w)
        return x[rows].T @ (p / p.sum(1, keepdims=True) - y[rows]) / len(rows)

    run = Run.start(np.zeros((20, 8)), Config())
    for rows in rng.integers(4096, size=(1000, 32)):
        run = run.step(lambda w, rows=rows: gradient(w, rows))
    return run.info.rate, np.linalg.norm(gradient(run.answer, np.arange(4096)))


def test_an_overgrown_average_lowers_the_rate_and_ends_nearer_the_optimum(monkeypatch):
    rate, slope = rate_on_noisy_labels()
    monkeypatch.setattr(_targets, "OVERGROWTH", 0.0)
    blind_rate, blind_slope = rate_on_noisy_labels()
    assert rate < 0.7 * blind_rate
    assert slope < 0.95 * blind_slope


def test_a_narrow_valley_without_noise_gets_more_momentum(monkeypatch):
    def loss_after_a_run():
        turn = np.linalg.qr(np.random.default_rng(0).standard_normal((20, 20)))[0]
        hessian = turn * np.logspace(-4, 0, 20) @ turn.T
        run = Run.start(np.ones(20), Config())
        for _ in range(600):
            run = run.step(lambda w: hessian @ w)
        return run.answer @ hessian @ run.answer

    loss = loss_after_a_run()
    monkeypatch.setattr(_targets, "OSCILLATION", 0.0)
    assert loss < 0.5 * loss_after_a_run()
