"""A rehearsal of the soak, and proof that it can fail."""

import math

import numpy as np
import pytest

from asdm2 import Config
from benchmarks.soak import measure
from benchmarks.soak.__main__ import main


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
def test_a_short_run_meets_every_fault(backend, monkeypatch):
    monkeypatch.setattr(measure, "FAULT_EVERY", 61)
    monkeypatch.setattr(measure, "RESUMES", 6)
    run = measure.soak(backend, Config(), 300, disturbed=True)
    assert (run["faults"], run["skipped"], run["missed"], run["finite"]) == (4, 3, 0, True)
    assert run["loss"] < 2 * run["optimum"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"finite": False}, "state not finite"),
        ({"missed": 1}, "bad step not skipped"),
        ({"growth": 11}, "memory grew"),
        ({"loss": 1.03}, "loss too high"),
        ({"loss": math.nan}, "loss too high"),
    ],
)
def test_each_failure_is_named(change, complaint):
    good = {"finite": True, "missed": 0, "growth": 0, "loss": 1, "optimum": 1}
    assert measure.complaints(good, good) == []
    assert measure.complaints(good | change, good) == [complaint]


def test_a_nan_is_found_at_any_depth():
    assert measure.is_finite({"config": {"tuner": "slope", "clip": None}, "state": [np.ones(2)]})
    assert not measure.is_finite({"state": [{"m": np.array([1, math.nan])}]})


def test_the_command_rewrites_its_table_and_fails_a_run_that_has_not_trained(tmp_path):
    page = tmp_path / "soak.md"
    page.write_text("Above\n<!-- soak -->\nold\n<!-- /soak -->\nBelow\n")
    assert main(["--steps", "2", "--backends", "numpy", "--page", str(page)]) == 1
    text = page.read_text()
    assert text.startswith("Above\n<!-- soak -->\n| Setting |")
    assert "| default | numpy | 0 | 0 |" in text
    assert "undisturbed run failed" in text
