"""`Config()` where self-tuning optimizers are known to fail, and where Algorithm 1 breaks."""

import numpy as np
import pytest

from asdm2core import Config, init, step
from asdm2core.tuners.slope import Row
from tests.support import Regression, Run, each, each_dtype

from .classifier import Classifier, adam
from .test_breakages import NEARLY_FLAT


def started(problem, **settings):
    return Run.start(problem.start, Config(**settings))


@pytest.mark.parametrize(("batch", "steps"), [(32, 300), (1, 4000), (256, 300)])
def test_ends_below_adam(batch, steps):
    problem = Classifier(batch)
    run = started(problem).train(problem, steps)
    assert problem.loss(run.answer) < 0.5 * problem.loss(adam(problem, steps))


@pytest.mark.slow
def test_separable_data_trained_far_too_long():
    problem = Classifier()
    run = started(problem).train(problem, 600)
    assert problem.loss(run.answer) < 1e-3
    for _ in range(6):
        run = run.train(problem, 1000)
        assert problem.loss(run.answer) < 1e-4


def test_a_low_rank_adapter_with_one_factor_at_zero():
    problem = Regression("float32", noise=0.01)
    down = np.random.default_rng(1).standard_normal((3, 2)).astype("float32") / 2
    run = Run.start([down, np.zeros((2, 2), "float32")], Config())
    for t in range(300):

        def grad(theta, full=problem.grad(t)):  # noqa: B008
            g = full(theta[0] @ theta[1])
            return [g @ theta[1].T, theta[0].T @ g]

        run = run.step(grad)
    assert problem.error(np.matmul(*run.answer)) < 0.01


@pytest.mark.parametrize("noisy", [0.0, 0.3])
def test_a_trained_model_does_not_jump(noisy):
    problem = Classifier(noisy=noisy)
    problem.start = adam(problem, 1500, rate=3e-3)
    run, before = started(problem), problem.loss(problem.start)
    for _ in range(100):
        run = run.train(problem, 1)
        assert problem.loss(run.answer) < 1.05 * before
    assert problem.loss(run.train(problem, 300).answer) < 0.9 * before


@pytest.mark.parametrize("scale", [1e-25, 1e-6, 1e6, 1e20])
def test_the_scale_of_the_loss_does_not_matter(scale):
    problem = Regression()
    usual, scaled = (started(problem).train(problem, 60, k) for k in (1.0, scale))
    np.testing.assert_allclose(scaled.answer, usual.answer, rtol=1e-6)
    narrow = Regression("float32")
    assert narrow.error(started(narrow).train(narrow, 200, scale).answer) < 0.02


@each_dtype
@pytest.mark.parametrize("scale", [1e-25, 1e-12, 1e-6, 1e6, 1e12])
def test_the_loss_changes_scale_in_mid_run(dtype, scale):
    problem = Regression(dtype)
    run = started(problem).train(problem, 50)
    problem.move_target()
    assert problem.error(run.train(problem, 1000, scale).answer) < 0.05


@pytest.mark.parametrize("at", [0, 4, 300])
@pytest.mark.parametrize("scale", [1e3, 1e7, 1e20])
def test_one_huge_batch(at, scale):
    problem = Regression("float32")
    run = started(problem).train(problem, at).train(problem, 1, scale).train(problem, 400)
    assert problem.error(run.answer) < 0.03


@pytest.mark.parametrize(
    "at", [300, 309, *(pytest.param(x, marks=pytest.mark.slow) for x in (304, 314))]
)
@pytest.mark.parametrize("length", [5, 20, 60])
@pytest.mark.parametrize("scale", [1e6, 1e19])
def test_a_burst_of_huge_batches_costs_nothing_that_was_learned(at, length, scale):
    problem = Regression("float32")
    run = started(problem).train(problem, at).train(problem, length, scale).train(problem, 300)
    assert run.state.t > at
    assert problem.error(run.answer) < 0.05
    problem.move_target()
    assert problem.error(run.train(problem, 500).answer) < 0.05


def test_the_target_moves_after_a_long_noisy_run():
    problem = Regression("float32", noise=1.0)
    run = started(problem).train(problem, 5000)
    problem.move_target()
    assert problem.error(run.train(problem, 700).answer) < 0.3


@pytest.mark.parametrize("size", [1e-6, 1e3])
def test_finds_the_rate_for_an_optimum_at_any_distance(size):
    problem = Regression("float32")
    problem.target, problem.y = size * problem.target, size * problem.y
    assert problem.error(started(problem).train(problem, 300).answer) < 0.02


def test_a_clip_that_fires_on_every_step():
    problem = Classifier(noisy=0.3)
    runs, rates = [started(problem, clip_norm=1e-4), started(problem)], []
    for _ in range(10):
        runs = [run.train(problem, 30) for run in runs]
        rates.append([run.info.rate for run in runs])
    assert problem.loss(runs[0].answer) < problem.loss(adam(problem, 300))
    clipped, free = np.mean(rates, axis=0)  # each rate wanders by half from one time to another
    assert clipped == pytest.approx(free, rel=0.5)


def test_a_callers_own_clip_acts_like_the_configs():
    problem = Regression()
    inside = started(problem, clip_norm=0.01, tracking=0.0).train(problem, 60)
    outside = started(problem, tracking=0.0)
    for t in range(60):
        g = problem.grad(t)(outside.theta)
        outside = outside.step(problem.grad(t), gradient=g * min(1, 0.01 / np.linalg.norm(g)))
    np.testing.assert_allclose(outside.answer, inside.answer, rtol=1e-6)


def test_a_change_of_task():
    problem = Classifier()
    run = started(problem).train(problem, 2000)
    problem.change_task()
    assert problem.loss(run.answer) > 5
    assert problem.loss(run.train(problem, 800).answer) < 0.05


@each_dtype
@pytest.mark.parametrize("steps", [1500, 3000, 4000])
@pytest.mark.slow
def test_the_target_moves_after_exact_convergence(dtype, steps):
    problem = Regression(dtype, noise=0.0)
    run = started(problem).train(problem, steps)
    assert problem.error(run.answer) < 1e-5
    problem.move_target()
    assert problem.error(run.train(problem, 600).answer) < 0.01


@each("problem", NEARLY_FLAT)
def test_little_or_no_curvature(problem):
    loss_and_grad, start = problem
    run = Run.start(np.array(start, "float32"), Config())
    first = loss_and_grad(run.theta)[0]
    for _ in range(300):
        run = run.step(lambda w: loss_and_grad(w)[1])
    assert loss_and_grad(run.answer)[0] < 0.3 * first


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
@pytest.mark.slow
def test_full_batch_l1_does_not_run_away(scale):
    run = Run.start(np.random.default_rng(0).standard_normal(10).astype("float32"), Config())
    for t in range(3000):
        run = run.step(lambda w: scale * np.sign(w - 1))
        assert t < 1500 or np.abs(run.answer - 1).sum() < 1e-3


def test_averaging_stays_apart_from_one_at_any_age():
    problem = Regression("float32")
    run = started(problem).train(problem, 500)
    table = run.state.tuner.table.copy()
    table[:, Row._fields.index("age")] = 1e9
    tuner = run.state.tuner._replace(table=table)
    run = run._replace(state=run.state._replace(tuner=tuner)).train(problem, 500)
    assert 0.9999 < max(info.averaging for info in run.infos) < 1
    assert problem.error(run.answer) < 0.02


def test_a_gradient_that_whitening_could_overflow_is_skipped():
    theta = np.ones((4, 4), "f")
    state = init(theta, Config())
    for size, skipped in ((1e36, True), (1e30, False)):
        theta, state, info = step(theta, state, Config(), grad=lambda x, size=size: size * x)
        assert info.skipped == skipped
