"""The race's plan and tables, with made-up curves in place of training."""

import math
from pathlib import Path

import pytest

from benchmarks import report
from benchmarks.harness import settings
from benchmarks.race import measure, peers, plan
from benchmarks.race.results import Field, open_stores
from benchmarks.race.tasks import TASKS

TASK = TASKS["sigmoid"]
MACHINE = {"machine": dict.fromkeys(["hardware", "python", "torch", "jax", "optax"], "made up")}
MARKERS = [
    *("race-tasks", "race-results", "race-ablation", "race-peer-losses", "race-peer-held-out"),
    *("race-peer-costs", "paper-verdict", "paper-classifiers", "paper-autoencoders"),
    *("paper-midway", "classics", "race-gpu", "hard-tasks", "hard-results"),
]


def made_up_curve(task, path, entrant, seed, device, target=math.inf):
    """Untuned peers end at 1 and tuned ones near 0.5, best at 0.1. We reach 1 in a quarter."""
    train = [9.0, 1.0, 0.8]
    if isinstance(entrant, peers.Peer):
        train = [9.0, 3.0, 1.0 if entrant.rate is None else 0.5 + abs(entrant.rate - 0.1)]
    steps = [0, task.steps // 4, task.steps]
    return {"steps": steps, "train": train, "held_out": train, "state": 2.0, **MACHINE}


def made_up_timing(task, path, configs, device):
    """A step of ours costs twice a peer's."""
    names = peers.UNTUNED["jax"] + peers.TUNED["jax"]
    return {
        "steps": [0, task.steps],
        "peers": {name: {"step_seconds": 1.0, "compile": 0.0} for name in names},
        "ours": {name: {"seconds": [0, 2.0 * task.steps], "compile": 0.0} for name in configs},
        **MACHINE,
    }


@pytest.fixture(autouse=True)
def no_training(monkeypatch):
    monkeypatch.setattr(measure, "curve", made_up_curve)
    monkeypatch.setattr(measure, "timing", made_up_timing)


def heat(folder, *specs, data="data", **options):
    stores = open_stores(folder, published=True)
    field = Field(TASK, TASK.edition(data), stores.peers)
    return plan.Heat(field, Path(), list(map(settings.parse, specs)), stores.ours, "cpu", **options)


def waiting(heat):
    return list(plan.missing([heat], seeds=2, timed=True))


def finish(heat):
    done = []
    while jobs := waiting(heat):
        jobs[0].keep(jobs[0].work())
        done.append(jobs[0].name)
    return done


def test_only_the_first_seed_is_swept_and_nothing_runs_twice(tmp_path):
    done = finish(heat(tmp_path, "default"))
    assert sum("tuned AdamW" in name and "seed 0" in name for name in done) == 6
    assert [name for name in done if "tuned AdamW" in name and "seed 1" in name] == [
        "sigmoid, tuned AdamW, rate 0.1, seed 1"
    ]
    assert waiting(heat(tmp_path, "default")) == []


def test_a_changed_setting_reruns_ours_alone_and_changed_data_reruns_the_peers(tmp_path):
    finish(heat(tmp_path, "trial:rho=0.9"))
    assert finish(heat(tmp_path, "trial:rho=0.8")) == [
        "sigmoid, trial, seed 0",
        "sigmoid, timing",
        "sigmoid, trial, seed 1",
    ]
    assert "sigmoid, Adam, rate None, seed 0" in finish(heat(tmp_path, data="other"))


def test_retiming_and_chasing_the_tuned_target_repeat_just_what_they_need(tmp_path):
    finish(heat(tmp_path, "default"))
    assert [job.name for job in waiting(heat(tmp_path, "default", retime=True))] == [
        "sigmoid, timing"
    ]
    assert [job.name for job in waiting(heat(tmp_path, "default", chase_tuned=True))] == [
        "sigmoid, default, seed 0",
        "sigmoid, default, seed 1",
    ]


@pytest.mark.filterwarnings("ignore:.*(No artists|legend)")
def test_the_report_draws_the_page_from_the_stored_results(tmp_path):
    finish(heat(tmp_path, "default", "plain:normalizer=diagonal"))
    page = tmp_path / "page.md"
    page.write_text("\n".join(f"<!-- {name} --><!-- /{name} -->" for name in MARKERS))
    report.main(["--results", str(tmp_path), "--page", str(page)])
    figures = "2.00 | 4.00 | 0/2 | 2.00 | 0.800 | 0.800 |"
    assert f"| sigmoid | {figures}" in page.read_text("utf-8")
    assert "| `plain:normalizer=diagonal` | **4.00** | 4.00 | 0/2 | 0.800 |" in page.read_text(
        "utf-8"
    )
    assert (tmp_path / "plots" / "race.png").stat().st_size > 0
