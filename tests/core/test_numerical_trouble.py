"""Unusable values skip a step, and degenerate ones leave a run that can go on."""

import numpy as np
import pytest

from asdm2core import averaged
from tests.support import Regression, Run, assert_same, each_config, each_dtype, each_preset

# The count of calls and of bad batches in a row are all that a skipped step may change.
BOOKKEEPING = "calls", "gauge.outliers", "average.skipped"
each_poison = pytest.mark.parametrize("poison", ["nan", "inf", "square overflows"])


def poisoned(function, poison):
    def spoil(*args):
        result = function(*args).copy()
        overflowing = 100 * np.sqrt(np.finfo(result.dtype).max)
        result[1, 0] = overflowing if poison == "square overflows" else float(poison)
        return result

    return spoil


def assert_skipped(before, after):
    assert after.info.skipped
    assert_same(after.entries(), before.entries(), but=BOOKKEEPING)
    np.testing.assert_array_equal(after.answer, before.answer)
    assert np.isfinite(after.info).all()


@each_config
@each_dtype
@each_poison
def test_bad_gradient_is_skipped_at_every_kind_of_step(config, dtype, poison):
    problem = Regression(dtype)
    run = Run.start(problem.start, config)
    for t in range(1, 25):
        run = run.train(problem, 1)
        assert not run.info.skipped
        assert_skipped(run, run.step(poisoned(problem.grad(t), poison)))


@each_preset
@each_dtype
@each_poison
@pytest.mark.parametrize("steps", [3, 25])
def test_bad_gradient_at_the_average_is_skipped(config, dtype, poison, steps):
    problem = Regression(dtype)
    run = Run.start(problem.start, config).train(problem, steps)
    assert_skipped(run, run.step(problem.grad(0), grad_bar=poisoned(problem.grad(0), poison)))


@each_preset
@each_dtype
@each_poison
@pytest.mark.parametrize(("steps", "products"), [(0, 3), (3, 3), (15, 2)])
def test_each_bad_product_is_skipped(config, dtype, poison, steps, products):
    problem = Regression(dtype)
    run = Run.start(problem.start, config).train(problem, steps)
    for bad in range(products):
        calls = iter([poisoned(np.copy, poison) if i == bad else np.copy for i in range(products)])
        after = run.step(problem.grad(0), hvp=lambda w, v, calls=calls: next(calls)(v))
        assert_skipped(run, after)


@each_config
@each_dtype
@each_poison
@pytest.mark.parametrize("steps", [0, 20])
def test_a_long_run_of_bad_batches_loses_nothing(config, dtype, poison, steps):
    if poison == "square overflows" and not steps:
        steps = 1  # the first gradient sets the unit, so no finite one overflows
    problem = Regression(dtype)
    run = before = Run.start(problem.start, config).train(problem, steps)
    for t in range(40):
        run = run.step(poisoned(problem.grad(t), poison))
        if config.tuner == "hypergradient" or (steps and t < 10):
            assert_skipped(before, run)
    if config.tuner == "slope":  # it has backed out, to the average
        np.testing.assert_allclose(run.theta, averaged(before.theta, before.state), atol=1e-6)
    assert problem.error(run.train(problem, 150).theta) < 0.2


@each_preset
@each_dtype
def test_a_run_goes_on_as_if_skipped_batches_had_not_come(config, dtype):
    problem = Regression(dtype)
    clean = troubled = Run.start(problem.start, config)
    for t in range(20):
        clean = clean.step(problem.grad(t))
        troubled = troubled.step(poisoned(problem.grad(t), "nan")).step(problem.grad(t))
    assert_same(troubled.entries(), clean.entries(), but=["calls"])


DEGENERATE = {
    "zero gradients": lambda w: 0 * w,
    "zero curvature": lambda w: 0 * w + 0.5,
    "negative curvature": lambda w: 0.5 * np.cos(w),
    "subnormal gradients": lambda w: 0 * w + np.finfo(w.dtype).smallest_subnormal,
}


@each_config
@each_dtype
@pytest.mark.parametrize("kind", DEGENERATE)
@pytest.mark.parametrize("steps", [0, 4, 20], ids=["first", "in start-up", "later"])
def test_training_goes_on_after_degenerate_batches(config, dtype, kind, steps):
    problem = Regression(dtype)
    run = Run.start(problem.start + 0.5, config).train(problem, steps)
    for _ in range(15):
        run = run.step(DEGENERATE[kind])
        assert run.is_finite()
        assert np.isfinite(run.info).all()
        assert not run.info.skipped
    for _ in range(30):
        run = run.train(problem, 20)
        if problem.error(run.theta) < 0.2:
            return
    pytest.fail(f"The error is still {problem.error(run.theta)}.")


@each_config
@each_dtype
def test_a_start_at_the_optimum_stays_and_then_follows_the_target(config, dtype):
    target = np.array([1.0, -2.0, 0.5], dtype)
    run = Run.start(target, config)
    for _ in range(250):
        run = run.step(lambda w: w - target)
    np.testing.assert_array_equal(run.answer, target)
    assert run.is_finite()
    for _ in range(300):
        run = run.step(lambda w: w + target)
    np.testing.assert_allclose(run.theta, -target, atol=0.2)
