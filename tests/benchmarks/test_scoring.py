"""The race's scores, on curves small enough to score by hand."""

import math

import numpy as np
import pytest

from benchmarks.race import score
from benchmarks.race.measure import settles
from benchmarks.race.peers import Peer
from benchmarks.race.score import IN_STEPS, first_step, missed, speed_up
from benchmarks.race.small.tasks import TASKS
from benchmarks.race.standings import geometric_mean

LENGTH = 100
LONG = 0, 25, 50, 100, 200


def curve(held_out, steps=(0, 25, 50, 100), **others):
    return {"steps": list(steps), "held_out": held_out, **others}


RIVAL = {Peer("a"): curve([8.0, 4.0, 2.0, 1.0])}


def seconds(start_up=False, **step_seconds):
    """Our first 50 steps cost 2 seconds each, and later ones 1. We compile twice."""
    rivals = {name: {"step": cost, "start_up": 5.0} for name, cost in step_seconds.items()}
    times = {"seconds": [0, 100, 150], "start_up": [10, 10, 30], "peers": rivals}
    return score.in_seconds({"steps": [0, 50, 100], "times": times}, start_up=start_up)


@pytest.mark.parametrize(
    ("level", "step"), [(4.0, 25), (3.0, 37.5), (1.0, 100), (0.5, None), (9.0, 25)]
)
def test_arrival_is_interpolated_and_never_before_the_first_evaluation_of_a_met_target(level, step):
    assert first_step(curve([8.0, 4.0, 2.0, 1.0]), level) == step


def test_time_follows_a_cost_that_changes_with_the_step():
    assert [seconds().ours(step) for step in (25, 75, 300)] == [50, 125, 350]


def test_start_up_is_charged_to_both_sides_once_it_has_happened():
    cost = seconds(start_up=True, a=1.0)
    assert [cost.ours(step) for step in (50, 100, 300)] == [110, 180, 380]
    assert speed_up(curve([8.0, 4.0, 1.0, 1.0]), RIVAL, LENGTH, cost) == 105 / 110


def test_the_earliest_peer_need_not_be_the_same_in_steps_and_in_time():
    rivals = {
        Peer("cheap"): curve([8.0, 4.0, 3.0, 1.0]),
        Peer("dips"): curve([8.0, 4.0, 1.0, 2.0]),
        Peer("never"): curve([8.0, 2.0, 2.0, 2.0]),
    }
    ours, cost = curve([8.0, 1.0, 1.0, 1.0]), seconds(cheap=1.0, dips=3.0, never=0.01)
    assert speed_up(ours, rivals, LENGTH, IN_STEPS) == 50 / 25
    assert speed_up(ours, rivals, LENGTH, cost) == 100 / 50


def test_the_weights_as_they_stand_are_judged_on_held_out_loss():
    ours = curve([8.0, 4.0, 3.0, 2.0], train=[8.0, 0.1, 0.1, 0.1], averaged=[8.0, 4.0, 1.0, 1.0])
    assert missed(ours, RIVAL)
    assert speed_up(ours, RIVAL, LENGTH, IN_STEPS) == 0.5
    assert speed_up(ours, RIVAL, LENGTH, IN_STEPS, "averaged") == 2


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        (curve([8.0, 7.0, 6.0, 5.0, 2.0], LONG), 50 / 200),
        (curve([8.0, 2.0, 3.0, 4.0, 5.0], LONG), 50 / 100),  # An early best earns nothing.
        (curve([8.0, 9.0, 9.0, 9.0, 9.0], LONG), 25 / 200),
        (curve([8.0, None], (0, 25)), 25 / 200),
    ],
)
def test_a_miss_is_compared_at_our_own_lowest_loss(ours, expected):
    assert speed_up(ours, RIVAL, LENGTH, IN_STEPS) == expected


def test_no_miss_scores_above_one_however_cheap_our_steps():
    random = np.random.default_rng(0)
    for _ in range(200):
        theirs = [8.0, *random.uniform(1, 7, 3)]
        ours = curve([8.0, *(min(theirs) + random.exponential(1, 4))], LONG)
        rivals = {Peer("a"): curve(theirs)}
        for cost in IN_STEPS, seconds(a=100.0), seconds(start_up=True, a=0.01):
            assert 0 < speed_up(ours, rivals, LENGTH, cost) < 1


def test_a_diverged_peer_sets_no_target():
    rivals = {Peer("lost"): curve([8.0, None], (0, 25))} | RIVAL
    assert speed_up(curve([8.0, 4.0, 1.0, 1.0]), rivals, LENGTH, IN_STEPS) == 2


@pytest.mark.parametrize(
    ("lengths", "loss", "average", "settled"),
    [
        (0.5, 0.1, 0.1, False),
        (1, 0.1, 0.1, True),
        (1, 2.0, 0.1, False),
        (1, 0.1, 2.0, False),
        (2, 2.0, 2.0, True),
        (0.5, math.nan, 2.0, True),
    ],
)
def test_a_run_goes_past_the_length_only_for_the_target(lengths, loss, average, settled):
    task = TASKS["relu"]
    record = curve([8.0, loss], (0, lengths * task.steps), averaged=[8.0, average])
    assert settles(record, task, target=1.0) is settled


def test_a_mean_is_withheld_unless_every_value_was_measured():
    assert geometric_mean([1.0, 4.0]) == pytest.approx(2.0)
    assert geometric_mean([1.0, None]) is None
    assert geometric_mean([]) is None
