"""Stored results, the workers that fill them, and the keys that keep them fresh."""

import math
import os
import time
from functools import partial

import pytest

from asdm2core import Config
from asdm2core.tuners import slope
from benchmarks.harness import jobs, machine, settings
from benchmarks.harness.store import Store

pytestmark = pytest.mark.usefixtures("own_environment")


def plan(store, **works):
    return lambda: [
        jobs.Job(name, work, partial(store.add, {"name": name}))
        for name, work in works.items()
        if store.get({"name": name}) is None
    ]


def test_a_store_reads_back_the_newest_result_of_each_key(tmp_path):
    store = Store(tmp_path / "new" / "runs.jsonl")
    store.add({"task": "a", "seed": 0}, {"loss": [1.0]})
    store.add({"task": "b", "seed": 0}, {"loss": [2.0]})
    store.add({"seed": 0, "task": "a"}, {"loss": [1 / 3, math.nan, math.inf]})
    reopened = Store(store.path)
    assert reopened.get({"task": "a", "seed": 0})["loss"] == [0.333333, None, None]
    assert [record["key"]["task"] for record in reopened.find(seed=0)] == ["b", "a"]
    assert reopened.get({"task": "a"}) is None


def test_a_torn_line_is_named(tmp_path):
    (tmp_path / "runs.jsonl").write_text('{"key": {}}\n{"key": {"ta')
    with pytest.raises(ValueError, match="Line 2 .* Delete it"):
        Store(tmp_path / "runs.jsonl")


def test_a_failure_or_a_crash_costs_one_job_and_a_second_call_does_the_rest(tmp_path):
    store = Store(tmp_path / "runs.jsonl")
    works = {
        "raises": partial(int, "x"),
        "crashes": partial(os._exit, 1),
        "fine": partial(dict, n=1),
    }
    assert jobs.run(plan(store, **works)) == (["raises", "crashes"], [])

    store = Store(store.path)
    assert jobs.run(plan(store, **dict.fromkeys(works, partial(dict, n=2)))) == ([], [])
    assert {r["key"]["name"]: r["n"] for r in store.find()} == {
        "fine": 1,
        "raises": 2,
        "crashes": 2,
    }
    assert store.find()[0]["machine"] == machine.describe("cpu")


def test_the_budget_ends_a_job_in_progress(tmp_path):
    store, start = Store(tmp_path / "runs.jsonl"), time.monotonic()
    outcome = jobs.run(plan(store, slow=partial(time.sleep, 600), waiting=dict), budget=0.5)
    assert outcome == ([], ["slow", "waiting"])
    assert time.monotonic() - start < 60
    assert store.find() == []


@pytest.mark.parametrize(
    ("spec", "name", "config"),
    [
        ("default", "default", Config()),
        ("paper-b", "paper-b", Config.paper("b")),
        ("plain:normalizer=diagonal,rho=0.9", "plain", Config(normalizer="diagonal", rho=0.9)),
        ("quick:paper-n,delta=5e-3", "quick", Config.paper("n", delta=0.005)),
    ],
)
def test_settings_are_read(spec, name, config):
    assert settings.parse(spec) == (name, spec, config, ())


def test_a_constant_holds_for_one_call_and_is_part_of_the_version():
    setting, usual = settings.parse("wide:WINDOW=3.0"), slope.WINDOW
    assert setting.config == Config()
    assert setting.run(lambda: slope.WINDOW) == 3.0 != usual == slope.WINDOW
    assert setting.version("jax") != settings.parse("default").version("jax")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("paper", "Cannot read"),
        ("a:delta", "Cannot read"),
        ("a:paper-x,delta=1", "Cannot read"),
        ("a:detla=1", "no field 'detla'"),
        ("a:rho=2", "rho"),
        ("default:rho=0.9", "name of its own"),
    ],
)
def test_bad_settings_are_explained(spec, message):
    with pytest.raises(ValueError, match=message):
        settings.parse(spec)


def test_the_version_follows_the_config_the_core_and_the_adapter_in_use(monkeypatch):
    sources = {"asdm2core": {"_step.py": b"1"}, "asdm2": {"jax.py": b"1", "torch/_a.py": b"1"}}
    monkeypatch.setattr(settings, "_sources", sources.get)
    seen = [settings.version(Config(), "torch"), settings.version(Config(rho=0.5), "torch")]
    sources["asdm2"]["jax.py"] = b"2"
    assert settings.version(Config(), "torch") == seen[0]
    for package, file in [("asdm2", "torch/_a.py"), ("asdm2core", "_step.py")]:
        sources[package][file] = b"2"
        seen.append(settings.version(Config(), "torch"))
    assert len(set(seen)) == 4
