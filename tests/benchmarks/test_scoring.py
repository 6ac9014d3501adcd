"""The race's scores, on curves small enough to score by hand."""

import math

import pytest

from benchmarks.race import peers
from benchmarks.race.measure import settles
from benchmarks.race.score import Times, first_step, score, speed_up
from benchmarks.race.standings import geometric_mean
from benchmarks.race.tasks import TASKS

LENGTH = 100


def curve(train, steps=(0, 25, 50, 100), held_out=None):
    return {"steps": list(steps), "train": train, "held_out": held_out or train}


def times(ours=(0.0, 100.0, 150.0), **step_seconds):
    """By default our first 50 steps cost 2 seconds each, and later ones 1."""
    costs = {peers.ADAM: 1.0, peers.TUNED_ADAMW: 1.0, **step_seconds}
    rivals = {name: {"step_seconds": cost} for name, cost in costs.items()}
    return Times({"steps": [0, 50, 100], "ours": {"seconds": list(ours)}, "peers": rivals})


@pytest.mark.parametrize(
    ("level", "step"), [(4.0, 25), (3.0, 37.5), (1.0, 100), (0.5, None), (9.0, 25)]
)
def test_arrival_is_interpolated_and_never_before_the_first_evaluation_of_a_met_target(level, step):
    assert first_step(curve([8.0, 4.0, 2.0, 1.0]), level) == step


def test_time_follows_a_cost_that_changes_with_the_step():
    assert [times().ours(step) for step in (25, 75, 300)] == [50, 125, 350]


def test_the_earliest_peer_need_not_be_the_one_that_set_the_target():
    rivals = {
        "lowest": curve([8.0, 4.0, 3.0, 1.0]),
        "dips": curve([8.0, 4.0, 1.0, 2.0]),
        "never": curve([8.0, 2.0, 2.0, 2.0]),
    }
    costs = times(lowest=1.0, dips=3.0, never=0.01)
    result = speed_up(curve([8.0, 1.0, 1.0, 1.0]), rivals, LENGTH, costs)
    assert result == (50 / 25, 100 / 50, False)


@pytest.mark.parametrize("ours", [curve([8.0, 7.0, 6.0, 5.0]), curve([8.0, None], steps=(0, 25))])
def test_a_miss_is_charged_three_times_the_steps_even_if_the_run_stopped(ours):
    result = speed_up(ours, {peers.ADAM: curve([8.0, 4.0, 2.0, 1.0])}, LENGTH, times())
    assert result == (100 / 300, 100 / 350, True)


def test_a_diverged_peer_sets_no_target():
    rivals = {"lost": curve([8.0, None], steps=(0, 25)), "fine": curve([8.0, 4.0, 2.0, 1.0])}
    assert speed_up(curve([8.0, 4.0, 1.0, 1.0]), rivals, LENGTH, None) == (2.0, None, False)


def test_ratios_of_losses_ignore_the_steps_past_the_length():
    steps = (0, 25, 50, 100, 200)
    ours = curve([8.0, 4.0, 3.0, 2.0, 0.5], steps, held_out=[8.0, 4.0, 3.0, 3.5, 0.1])
    untuned = {peers.ADAM: curve([8.0, 4.0, 2.0, 1.0], held_out=[8.0, 2.0, 2.5, 3.0])}
    tuned = {peers.TUNED_ADAMW: curve([8.0, 4.0, 2.0, 0.5])}
    result = score(ours, untuned, tuned, LENGTH, times())
    assert result.final_over_adam == 2.0
    assert result.held_out_over_untuned == 3.0 / 2.0
    assert result.over_tuned_adamw == 3.0 / 0.5  # In AdamW's 100 seconds we take 50 steps.
    assert result.tuned.steps == 0.5


def test_our_divergence_ranks_last():
    rival = curve([8.0, 4.0, 2.0, 1.0])
    ours = curve([8.0, None], steps=(0, 25))
    result = score(ours, {peers.ADAM: rival}, {peers.TUNED_ADAMW: rival}, LENGTH, times())
    assert result.final_over_adam == result.over_tuned_adamw == math.inf


@pytest.mark.parametrize(
    ("lengths", "loss", "settled"),
    [(0.5, 0.1, False), (1, 0.1, True), (1, 2.0, False), (3, 2.0, True), (0.5, math.nan, True)],
)
def test_a_run_goes_past_the_length_only_for_the_target(lengths, loss, settled):
    task = TASKS["relu"]
    assert settles(curve([8.0, loss], (0, lengths * task.steps)), task, target=1.0) is settled


def test_a_mean_is_withheld_unless_every_value_was_measured():
    assert geometric_mean([1.0, 4.0]) == pytest.approx(2.0)
    assert geometric_mean([1.0, None]) is None
    assert geometric_mean([]) is None


def test_a_third_of_the_tasks_is_set_aside_and_has_both_frameworks():
    aside = [task.framework for task in TASKS.values() if task.set_aside]
    assert 3 * len(aside) == len(TASKS)
    assert set(aside) == {"jax", "torch"}
