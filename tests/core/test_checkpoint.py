"""State exports to plain values, resumes exactly, and is refused where it does not fit."""

import copy
import json
import math
from dataclasses import asdict

import numpy as np
import pytest

from asdm2core import Config, export_state, freeze, import_state
from tests import ROOT
from tests.support import Bowl, Run, assert_same, each_config, each_dtype

SHAPES = [(4, 3), (3,), ()]


def through_json(saved):
    return json.loads(json.dumps(saved, default=lambda x: x.tolist(), allow_nan=False))


@each_config
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_resuming_at_every_step_changes_nothing(config, dtype):
    problem = Bowl(SHAPES, dtype)
    straight = resumed = Run.start(problem.start, config)
    for t in range(45):
        if t == 35:
            straight, resumed = (
                run._replace(state=freeze(run.state)) for run in (straight, resumed)
            )
        saved = through_json(export_state(resumed.state, resumed.config))
        resumed = Run(resumed.theta, *import_state(saved, resumed.theta))
        grad = problem.grad(t, {0: 0.0, 5: math.nan, 20: math.nan}.get(t, 1.0))
        straight, resumed = straight.step(grad), resumed.step(grad)
        assert resumed.info == straight.info
    assert_same(resumed.entries(), straight.entries())


@each_config
@each_dtype
def test_an_export_is_plain(config, dtype):
    problem = Bowl([(4, 3), (3,)], dtype)
    saved = export_state(Run.start(problem.start, config).train(problem, 3).state, config)
    assert saved["format"] == 4
    assert saved["config"] == asdict(config)
    for name, value in saved["state"].items():
        assert type(value) in (bool, int, float) or (type(value) is np.ndarray and value.ndim), name


def test_the_stored_config_wins():
    config, problem = Config.paper("b", delta=0.01, nesterov=True), Bowl(SHAPES)
    saved = export_state(Run.start(problem.start, config).state, config)
    assert import_state(saved, problem.start)[1] == config != Config()


@each_config
@pytest.mark.parametrize(("old", "new"), [("float32", "float64"), ("float64", "float32")])
def test_resuming_in_another_dtype_agrees_to_rounding(config, old, new):
    problem = Bowl(SHAPES, old)
    run = Run.start(problem.start, config).train(problem, 15)
    theta = [np.asarray(x, new) for x in run.theta]
    moved = Run(theta, *import_state(export_state(run.state, config), theta))
    for a, b in zip(moved.train(problem, 10).answer, run.train(problem, 10).answer, strict=True):
        assert a.dtype == new
        np.testing.assert_allclose(a, b, atol=1e-4)


@each_config
def test_an_imported_state_shares_no_memory_with_the_checkpoint(config):
    problem = Bowl([(4, 3)])
    run = Run.start(problem.start, config).train(problem, 3)
    saved = copy.deepcopy(export_state(run.state, config))
    resumed = Run(run.theta, *import_state(saved, run.theta))
    for value in saved["state"].values():
        if isinstance(value, np.ndarray):
            value[...] = 7
    assert_same(resumed.entries(), run.entries())


@pytest.fixture
def run(config):
    problem = Bowl(SHAPES, "float32")
    return Run.start(problem.start, config).train(problem, 3)


@each_config
@pytest.mark.parametrize("shapes", [[(3, 4), (3,), ()], SHAPES[:2], [*SHAPES, (2,)], [(16,)]])
def test_other_parameters_are_refused(run, shapes):
    with pytest.raises(ValueError, match="saved for other parameters"):
        import_state(export_state(run.state, run.config), Bowl(shapes, "float32").start)


@each_config
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda s: s.clear(), "not an ASDM2 checkpoint"),
        (lambda s: s.update(format=5), "format 5.*Upgrade"),
        (lambda s: s.update(format=2), "format 2.*CHANGELOG"),
        (lambda s: s.pop("state"), "damaged.*state"),
        (lambda s: s.update(state=None), "damaged"),
        (lambda s: s.update(config=None), "damaged"),
        (lambda s: s["config"].pop("rho"), "rho.*damaged"),
        (lambda s: s["config"].update(novelty=1), "novelty.*newer version"),
        (lambda s: s["config"].update(rho=2), "rho must be"),
        (lambda s: s["state"].pop(vector(s)), "no '(phi|average.point).1'"),
        (lambda s: s["state"].update(extra=1), "'extra' too many"),
        (
            lambda s: s["state"].update({vector(s): [0, math.nan, 0]}),
            "'(phi|average.point).1' is not finite",
        ),
        (
            lambda s: s["state"].update({vector(s): [0, 1e300, 0]}),
            "'(phi|average.point).1' is not finite in float32",
        ),
        (lambda s: s["state"].update({vector(s): "text"}), "'(phi|average.point).1'.*damaged"),
        (lambda s: s["state"].update(calls=None), "'calls'.*damaged"),
    ],
)
def test_a_damaged_checkpoint_is_refused(run, damage, message):
    saved = export_state(run.state, run.config)
    damage(saved)
    with pytest.raises(ValueError, match=message):
        import_state(saved, run.theta)


@each_config
def test_exporting_under_the_wrong_config_is_refused(run):
    other = Config.paper("n" if run.config.normalizer == "none" else "b")
    with pytest.raises(ValueError, match="another normalizer or tuner"):
        export_state(run.state, other)


def released(file, name):
    """The files are never regenerated: a change that fails on them needs a migration."""
    stored = json.loads((ROOT / "tests/core/checkpoints" / file).read_text("utf-8"))[name]
    theta = [np.array(x) for x in stored["theta"]]
    run = Run(theta, *import_state(stored["saved"], theta))
    assert_same(dict(enumerate(run.answer)), dict(enumerate(stored["answer"])), tolerance=1e-9)
    return stored, run, Bowl([x.shape for x in theta])


@pytest.mark.parametrize("name", ["b", "n"])
def test_a_released_checkpoint_of_a_preset_goes_on_as_before(name):
    stored, run, problem = released("format-3.json", name)
    del stored["saved"]["state"]["settings.trend"]
    assert_same(export_state(run.state, run.config)["state"], stored["saved"]["state"])
    for got, expected in zip(run.train(problem, 10).answer, stored["later"], strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-9)


@pytest.mark.parametrize("name", ["default", "odd and wide", "bare", "frozen"])
def test_a_released_checkpoint_of_the_default_goes_on_without_a_jump(name):
    stored, run, problem = released(f"format-3{'-options' * (name != 'default')}.json", name)

    def loss(point):
        terms = zip(problem.curvatures, point, *problem.centers, strict=True)
        return sum(np.sum(h * (x - np.array(centers)) ** 2) for h, x, *centers in terms)

    assert (run.state.tuner is None) == stored["saved"]["frozen"]
    before = loss(run.answer)
    for _ in range(300):
        run = run.train(problem, 1)
        assert loss(run.answer) < 1.1 * before
    for got in run.answer:
        np.testing.assert_allclose(got, 1, atol=0.1)


def test_a_released_checkpoint_that_is_frozen_at_once_gets_the_usual_momentum():
    _, run, problem = released("format-3.json", "default")
    run = run._replace(state=freeze(run.state)).train(problem, 5)
    assert run.info.momentum == pytest.approx(0.7)


def test_a_damaged_checkpoint_of_format_3_is_refused():
    stored, run, _ = released("format-3.json", "default")
    del stored["saved"]["state"]["factors.roots.1"]
    with pytest.raises(ValueError, match="no 'factors.roots.1'.*damaged"):
        import_state(stored["saved"], run.theta)


def vector(saved):
    return "phi.1" if "phi.1" in saved["state"] else "average.point.1"
