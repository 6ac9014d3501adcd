"""The race's plan and tables, with made-up curves in place of training."""

import math
import re
from pathlib import Path

import pytest

from benchmarks import report
from benchmarks.harness import settings
from benchmarks.race import measure, peers, plan
from benchmarks.race.report import by_setting
from benchmarks.race.results import Field, open_stores
from benchmarks.race.small.tasks import TASKS
from benchmarks.race.standings import published

MACHINE = {"machine": dict.fromkeys(["hardware", "python", "torch", "jax", "optax"], "made up")}


def made_up_curve(task, path, entrant, seed, device, target=math.inf, *, timed=False):
    """Untuned peers end at 1, and tuned ones at best at 0.5, with a rate of 0.1.

    We reach 1 in a quarter of the steps, or on sigmoid in an eighth, and never 0.5. A step of
    ours costs twice a peer's, and starting up as much as a peer's whole run.
    """
    steps, losses = [0, task.steps // 4, task.steps], [9.0, 3.0, 1.0]
    record = {"state": 2.0, "parameters": 1000, **MACHINE}
    if not isinstance(entrant, peers.Peer):
        steps = [0, task.steps // (8 if task.name == "sigmoid" else 4), task.steps, 2 * task.steps]
        losses = [9.0, 1.0, 0.8, 0.75]
        record["averaged"] = [9.0, 1.0, 0.5, 0.5]
    elif entrant not in peers.untuned(task):
        losses[-1] = 0.5 + abs(entrant.rate - 0.1)
    if timed:
        names = [*peers.swept(task), *(peer.name for peer in peers.untuned(task))]
        record["times"] = {
            "seconds": [2.0 * step for step in steps],
            "start_up": [task.steps] * len(steps),
            "peers": {name: {"step": 1.0, "start_up": 0.0} for name in names},
        }
    return record | {"steps": steps, "held_out": losses, "train": [x / 10 for x in losses]}


@pytest.fixture(autouse=True)
def no_training(monkeypatch):
    monkeypatch.setattr(measure, "curve", made_up_curve)


def heat(folder, *specs, task="sigmoid", data="data", **options):
    stores = open_stores(folder, "small", published=True)
    field = Field(TASKS[task], TASKS[task].edition(data), stores.peers)
    return plan.Heat(field, Path(), list(map(settings.parse, specs)), stores.ours, "cpu", **options)


def waiting(heat):
    return list(plan.missing([heat], seeds=2))


def finish(heat, limit=math.inf):
    done = []
    while len(done) < limit and (jobs := waiting(heat)):
        jobs[0].keep(jobs[0].work())
        done.append(jobs[0].name)
    return done


def test_only_the_first_seed_is_swept_until_its_best_is_inside_and_nothing_runs_twice(tmp_path):
    done = "\n".join(finish(heat(tmp_path, "default")))

    def rates(seed):
        return sorted(map(float, re.findall(rf"AdamW at (\S+), seed {seed}", done)))

    assert rates(0) == [0.001, 0.00316, 0.01, 0.0316, 0.1, 0.316]
    assert rates(1) == [0.001, 0.1]
    assert waiting(heat(tmp_path, "default")) == []


@pytest.mark.parametrize("limit", [1, 7, 25])
def test_an_interrupted_race_goes_on_where_it_stopped(tmp_path, limit):
    whole = finish(heat(tmp_path / "whole", "default"))
    assert finish(heat(tmp_path, "default"), limit) + finish(heat(tmp_path, "default")) == whole


def test_a_changed_setting_reruns_ours_alone_and_changed_data_reruns_the_peers(tmp_path):
    finish(heat(tmp_path, "trial:rho=0.9"))
    assert finish(heat(tmp_path, "trial:rho=0.8")) == [
        "sigmoid, trial, seed 0",
        "sigmoid, trial, seed 1",
    ]
    assert "sigmoid, Prodigy, seed 0" in finish(heat(tmp_path, data="other"))


@pytest.mark.parametrize(("first", "then"), [("none", "missing"), ("missing", "again")])
def test_timing_repeats_only_our_first_seed(tmp_path, first, then):
    finish(heat(tmp_path, "default", timing=first))
    jobs = waiting(heat(tmp_path, "default", timing=then))
    assert [job.name for job in jobs] == ["sigmoid, default, seed 0"]


def test_settings_are_compared_on_the_tasks_that_they_share(tmp_path):
    finish(heat(tmp_path, "default", task="relu"))
    finish(heat(tmp_path, "default", "plain:normalizer=diagonal", timing="none"))
    text = by_setting({name: published(tmp_path, "small", name) for name in ("default", "plain")})
    assert "| `plain:normalizer=diagonal` | **8.00** (sigmoid 8.0) |" in text
    assert "relu" not in text


@pytest.mark.filterwarnings("ignore:.*(No artists|legend)")
def test_the_report_draws_the_page_from_the_stored_results(tmp_path):
    for task in "sigmoid", "regression":
        finish(heat(tmp_path, "default", task=task))
    page = tmp_path / "page.md"
    page.write_bytes(report.PAGE.read_bytes())
    report.main(["--results", str(tmp_path), "--page", str(page)])
    text = page.read_text("utf-8")
    in_time, running = "**0.730** (regression 0.67)", "**2.83** (regression 2.0)"
    assert f"| the best untuned peer | {in_time} | {running} | **5.66** (regression 4.0) |" in text
    assert "| the best untuned peer, † alone | **0.667** (regression 0.67) |" in text
    # Tuned peers pass our lowest loss at 0.925 of their steps, and we reach it at 2.
    assert "| sigmoid | 0.800, 8.00 | 0.185, 0.463 (2/2 missed) |" in text
    assert "| 0.800 (0.0800) | 0.500 | 1.00 (0.100) |" in text
    assert "| **0.500** (0.0500) at 0.1 |" in text
    assert "<!-- real-summary -->\nNone has been published." in text
    assert (tmp_path / "plots" / "race-small.png").stat().st_size > 0
