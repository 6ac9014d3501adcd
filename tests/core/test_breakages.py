"""Inputs on which Algorithm 1 as printed fails. docs/paper.md describes the guard for each."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import Regression, Run, each, each_dtype, each_preset


@each_preset
@each_dtype
def test_loss_grows_a_million_times(config, dtype):
    problem = Regression(dtype)
    before = Run.start(problem.start, config).train(problem, 50)
    run = before.train(problem, 300, scale=1e6)
    assert run.is_finite()
    assert not any(info.skipped for info in run.infos)
    assert problem.error(run.answer) < 0.15
    # No single measurement may move ln(1 − μ) by more than 10 δ.
    nu = -np.log1p(-np.array([info.averaging for info in run.infos], dtype=float))
    assert np.abs(np.diff(nu)).max() < 10.1 * config.delta


@each_preset
@each_dtype
@pytest.mark.parametrize(
    ("rho", "settled", "recovery"),
    # A short memory forgets q² as thoroughly in 200 steps as the paper's does in 20,000.
    # By then "n" has s = 1 / sqrt(ε) and a β to match, which takes long to grow back.
    [(0.9, 200, 150), pytest.param(0.999, 20_000, 4000, marks=pytest.mark.slow)],
)
def test_target_moves_after_exact_convergence(config, dtype, rho, settled, recovery):
    problem = Regression(dtype, noise=0.0)
    run = Run.start(problem.start, replace(config, rho=rho)).train(problem, settled)
    problem.move_target()
    run = run.train(problem, 150)
    assert not any(info.skipped for info in run.infos[-150:])
    run = run.train(problem, recovery - 150)
    assert run.is_finite()
    assert problem.error(run.theta) < 0.2


def hinge(w):
    margins = SIGNED @ w
    return np.maximum(0, 1 - margins).mean() + 5e-5 * w @ w, 1e-4 * w - (margins < 1) @ SIGNED / 16


SIGNED = np.random.default_rng(0).standard_normal((16, 3)) + 0.5
NEARLY_FLAT = {
    "log cosh from 5": (lambda w: (np.logaddexp(w, -w).sum() - np.log(2), np.tanh(w)), [5.0]),
    "log cosh from 20": (lambda w: (np.logaddexp(w, -w).sum() - np.log(2), np.tanh(w)), [20.0]),
    "L1": (lambda w: (np.abs(w - 1).sum() + 5e-5 * w @ w, np.sign(w - 1) + 1e-4 * w), [0, -2, 4]),
    "hinge": (hinge, [-1, -1, -1]),
}


@each_preset
@each_dtype
@each("problem", NEARLY_FLAT)
def test_start_up_does_not_invert_a_tiny_curvature(config, dtype, problem):
    loss_and_grad, start = problem
    run = Run.start(np.array(start, dtype), config)
    losses = [loss_and_grad(run.theta)[0]]
    for _ in range(120):
        run = run.step(lambda w: loss_and_grad(w)[1])
        losses.append(loss_and_grad(run.theta)[0])
    assert max(losses) < 3 * losses[0]
    assert loss_and_grad(run.answer)[0] < 0.6 * losses[0]


@each_preset
@each_dtype
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_no_curvature_at_any_scale(config, dtype, scale):
    run = Run.start(np.array([-0.5, 2.0, 3.0], dtype), config)
    for _ in range(100):
        run = run.step(lambda w: scale * np.sign(w - 1), hvp=lambda w, v: 0 * v)
    assert np.abs(run.theta - 1).max() < 0.2


@each_preset
def test_rounding_noise_is_not_curvature(config):
    """Autodiff of |x| as x / |x| leaves a second derivative of 1e-17."""
    start = Run.start(np.array([-0.5, 2.0, 3.0]), config)
    clean, noisy = (
        start.step(lambda w: np.sign(w - 1), hvp=lambda w, v, k=k: k * v) for k in (0.0, 1e-17)
    )
    assert noisy.info.step_size == pytest.approx(clean.info.step_size)


@each_preset
@each_dtype
@pytest.mark.parametrize("scale", [1e-25, 1e-12, 1e10, 1e20])
def test_gradients_whose_squares_leave_float32(config, dtype, scale):
    problem = Regression(dtype)
    usual, scaled = (Run.start(problem.start, config).train(problem, 30, k) for k in (1.0, scale))
    assert problem.error(scaled.theta) < 0.2
    np.testing.assert_allclose(scaled.answer, usual.answer, atol=1e-3)


@each_preset
@each_dtype
@pytest.mark.parametrize("at", [0, 4, 30], ids=["first", "in start-up", "later"])
@pytest.mark.parametrize("scale", [1e10, 1e20])
def test_one_huge_batch(config, dtype, at, scale):
    problem = Regression(dtype)
    run = Run.start(problem.start, config).train(problem, at).train(problem, 1, scale)
    problem.move_target()
    run = run.train(problem, 200)
    assert run.is_finite()
    assert problem.error(run.theta) < 0.2


@each_preset
@each_dtype
def test_a_lasting_jump_in_scale_is_followed(config, dtype):
    problem = Regression(dtype)
    run = Run.start(problem.start, config).train(problem, 30)
    problem.move_target()
    run = run.train(problem, 300, 1e12)
    assert sum(bool(info.skipped) for info in run.infos) <= 3
    assert problem.error(run.theta) < 0.2
