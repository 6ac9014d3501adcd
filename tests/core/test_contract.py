"""What `step` promises for every configuration."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from asdm2core import Config, export_state, freeze, import_state, measures
from tests.support import Bowl, Regression, Run, assert_same, each_config, each_dtype, each_preset

SHAPES = [(4, 3), (3,), (), (2, 3, 2), (0, 2)]


def arrays_in(tree):
    if isinstance(tree, tuple | list):
        return [x for item in tree for x in arrays_in(item)]
    return [tree] if isinstance(tree, np.ndarray | np.generic) else []


def read_only(tree):
    for x in arrays_in(tree):
        if isinstance(x, np.ndarray):
            x.flags.writeable = False
    return tree


@each_config
@each_dtype
def test_step_is_pure_and_keeps_the_dtype(config, dtype):
    problem = Bowl(SHAPES, dtype)
    run = Run.start(problem.start, replace(config, clip_norm=1.0, weight_decay=0.01))
    for t in range(22):
        before = copy.deepcopy(read_only(run))
        after = run.step(lambda x, t=t: read_only(problem.grad(t)(x)))
        assert_same(run.entries(), before.entries())
        assert_same(after.entries(), before.step(problem.grad(t)).entries())
        run = after
        kinds = {str(x.dtype) for x in arrays_in([run.theta, run.answer, run.state, run.info])}
        assert kinds <= {dtype, "int32", "bool"}


@each_config
@pytest.mark.parametrize("container", [list, tuple])
def test_theta_keeps_its_container(config, container):
    def grad(x):
        assert type(x) is container
        return x

    run = Run.start(container([np.ones(2), np.ones((2, 2))]), config).step(grad)
    assert type(run.theta) is type(run.answer) is container


@each_config
@each_dtype
def test_it_trains(config, dtype):
    problem = Regression(dtype)
    assert problem.error(Run.start(problem.start, config).train(problem, 500).answer) < 0.05


@each_config
def test_only_the_presets_need_more_than_one_gradient(config):
    problem, points = Regression(), []
    run = Run.start(problem.start, config)
    for t in range(40):
        points.clear()
        after = run.step(lambda w, t=t: points.append(w) or problem.grad(t)(w))
        assert points[0] is run.theta
        assert after.info.measured
        assert measures(run.state, config) == (len(points) > 1) == (config != Config())
        run = after


@each_preset
def test_differences_equal_exact_products_on_a_quadratic(config):
    problem = Bowl(SHAPES)
    start = Run.start(problem.start, config)

    def hvp(theta, v):
        return [h * x for h, x in zip(problem.curvatures, v, strict=True)]

    assert_same(
        start.train(problem, 20).entries(), start.train(problem, 20, hvp=hvp).entries(), 1e-8
    )


@each_config
def test_a_multiplier_of_zero_holds_an_array_still(config):
    problem = Bowl([(3, 2), (2,)])
    run = Run.start(problem.start, replace(config, weight_decay=0.1))
    run = run.train(problem, 30, multiplier=[1.0, 0.0])
    np.testing.assert_array_equal(run.answer[1], problem.start[1])
    assert (run.theta[0] != problem.start[0]).all()


@each_config
def test_a_warm_up_from_zero_trains(config):
    problem = Regression()
    run = Run.start(problem.start, config)
    for t in range(250):
        run = run.step(problem.grad(t), multiplier=min(1, t / 30))
    assert problem.error(run.theta) < 0.2


@each_config
@each_dtype
@pytest.mark.parametrize("scale", [1.0, 1e6])
def test_the_cap_holds(config, dtype, scale):
    problem = Regression(dtype)
    free = Run.start(problem.start, config).train(problem, 40, scale)
    cap = float(max(info.step_size for info in free.infos)) / 3
    run = Run.start(problem.start, replace(config, max_step_size=cap)).train(problem, 40, scale)
    assert 0.99 * cap < max(float(info.step_size) for info in run.infos) <= cap


@each_config
def test_a_clip_hides_the_size_of_a_gradient(config):
    """Frozen, since a measurement rightly sees the true size."""
    problem = Regression()
    run = Run.start(problem.start, replace(config, clip_norm=1e-3)).train(problem, 20)
    run = run._replace(state=freeze(run.state))
    np.testing.assert_allclose(run.train(problem, 1, 3.0).theta, run.train(problem, 1).theta)


@each_config
@each_dtype
def test_freezing_keeps_the_settings_and_costs_one_gradient(config, dtype):
    problem, calls = Regression(dtype), []
    tuned = Run.start(problem.start, config).train(problem, 150)
    run = tuned._replace(state=freeze(tuned.state))
    assert len(arrays_in(run.state)) < len(arrays_in(tuned.state))
    for t in range(150):
        run = run.step(lambda w, t=t: calls.append(t) or problem.grad(t)(w))
        assert (run.info.step_size, run.info.momentum) == tuned.info[:2]
        assert not run.info.measured
    assert calls == list(range(150))
    assert problem.error(run.answer) < 0.15


@each_config
def test_float16_parameters_lose_no_small_updates(config):
    """Each move is under half of float16's spacing at 100, which is 1/16."""
    config, grad = replace(config, max_step_size=1e-3), lambda w: np.ones_like(w)
    narrow, wide = (Run.start(np.full(3, 100, dtype), config) for dtype in ("float16", "float32"))
    for _ in range(200):
        narrow, wide = narrow.step(grad), wide.step(grad)
    assert narrow.theta.dtype == narrow.answer.dtype == np.float16
    assert not any(x.dtype == np.float16 for x in arrays_in(narrow.state))
    assert wide.theta[0] < 100 - 1 / 16
    np.testing.assert_allclose(narrow.theta, wide.theta, atol=1 / 32 + 1e-3)


@each_config
def test_mixed_dtypes_train_and_stay_as_they_are(config):
    dtypes = ["float16", "float32", "float64"]
    run = Run.start([np.zeros((2, 2), dtype) for dtype in dtypes], config)
    for _ in range(200):
        run = run.step(lambda theta: [x - 1 for x in theta])
    assert [x.dtype for x in run.theta] == [x.dtype for x in run.answer] == dtypes
    np.testing.assert_allclose(run.theta, 1, atol=0.1)


def aged(run, steps, dtype):
    saved, theta = export_state(run.state, run.config), run.theta.astype(dtype)
    saved["state"] |= {"calls": steps, "t": steps}
    return Run(theta, *import_state(saved, theta))


@each_config
@pytest.mark.parametrize("steps", [2**24 - 10, 2**31 - 10], ids=["2^24", "2^31"])
def test_counters_and_averages_stay_right_in_a_very_long_run(config, steps):
    problem = Regression("float32")
    young = Run.start(problem.start, config).train(problem, 30)
    narrow, wide = (
        aged(young, steps, dtype).train(problem, 40) for dtype in ("float32", "float64")
    )
    assert narrow.state.calls == steps + 40
    assert narrow.state.t == min(steps + 40, 2**31 - 1)
    assert (narrow.train(problem, 1).theta != narrow.theta).all()
    for name in "theta", "answer":
        np.testing.assert_allclose(getattr(narrow, name), getattr(wide, name), atol=1e-3)
    for ours, exact in zip(narrow.state.mean_square, wide.state.mean_square, strict=True):
        np.testing.assert_allclose(ours, exact, rtol=1e-2)


def test_the_papers_mean_square_has_its_decay_past_2_to_the_24():
    problem, config = Regression("float32"), Config.paper("n")
    run = aged(Run.start(problem.start, config).train(problem, 12), 2**24 + 5, "float32")
    g = problem.grad(0)(run.theta)
    expected = config.rho * run.state.mean_square[0] + (1 - config.rho) * g * g
    np.testing.assert_allclose(run.step(problem.grad(0)).state.mean_square[0], expected, rtol=1e-5)
