"""Scoring one run of ours against the peers' runs on the same task and seed."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..harness.store import Record, loss_of
from . import peers
from .measure import PATIENCE
from .results import final_loss, target


class Times:
    """Seconds as a function of the step, from one side-by-side timing."""

    def __init__(self, timing: Record) -> None:
        self._steps, self._seconds = timing["steps"], timing["ours"]["seconds"]
        self._peers = timing["peers"]

    def peer(self, name: str, step: float) -> float:
        """Return the seconds that a peer needs to reach `step`."""
        return float(step * self._peers[name]["step_seconds"])

    def ours(self, step: float) -> float:
        """Return our seconds to `step`. Past the timed length, steps cost as in its second half."""
        length = self._steps[-1]
        at_step, half, end = np.interp([step, length / 2, length], self._steps, self._seconds)
        return float(at_step + max(0, step - length) * (end - half) / (length / 2))


class SpeedUp(NamedTuple):
    """The peers' steps and time to their best final loss, over ours. Time needs a timing."""

    steps: float
    time: float | None
    missed: bool


class Score(NamedTuple):
    """One task and seed. Each ratio of losses is ours over the peer's, so lower is better."""

    untuned: SpeedUp
    tuned: SpeedUp | None
    final_over_adam: float
    over_tuned_adamw: float | None  # In the time of one of its runs.
    held_out_over_untuned: float
    held_out_over_tuned: float | None


def first_step(curve: Record, level: float) -> float | None:
    """Return the step at which the loss first falls to `level`, linear between evaluations."""
    steps, losses = curve["steps"], [loss_of(loss) for loss in curve["train"]]
    for index in range(1, len(steps)):
        before, after = losses[index - 1], losses[index]
        if after <= level:
            unneeded = (level - after) / (before - after) if before > level else 0.0
            return float(steps[index] - unneeded * (steps[index] - steps[index - 1]))
    return None


def speed_up(
    ours: Record, rivals: Mapping[str, Record], length: int, times: Times | None
) -> SpeedUp:
    """Compare our arrival at the rivals' lowest final loss with the first arrival of any rival.

    A miss is charged the whole allowance of steps, even if the run diverged or ended before it.
    """
    level = target(dict(rivals))
    arrivals = {name: first_step(curve, level) for name, curve in rivals.items()}
    reached = {name: step for name, step in arrivals.items() if step is not None}
    arrival = first_step(ours, level)
    step = PATIENCE * length if arrival is None else arrival
    time = None
    if times is not None:
        time = min(times.peer(*entry) for entry in reached.items()) / times.ours(step)
    return SpeedUp(min(reached.values()) / step, time, missed=arrival is None)


def loss_at(curve: Record, step: int) -> float:
    """Return the training loss at an evaluated step, or infinity if the run diverged before it."""
    return loss_of(dict(zip(curve["steps"], curve["train"], strict=True)).get(step))


def loss_after(curve: Record, times: Times, seconds: float) -> float:
    """Return our training loss after `seconds`, or our last one if the run ended sooner."""
    losses = [loss_of(loss) for loss in curve["train"]]
    loss = float(np.interp(seconds, [times.ours(step) for step in curve["steps"]], losses))
    return math.inf if math.isnan(loss) else loss


def best_held_out(curve: Record, length: int) -> float:
    """Return the lowest held-out loss within the task's length."""
    evaluations = zip(curve["steps"], curve["held_out"], strict=True)
    return min(loss_of(loss) for step, loss in evaluations if step <= length)


def score(
    ours: Record,
    untuned: Mapping[str, Record],
    tuned: Mapping[str, Record],
    length: int,
    times: Times | None,
) -> Score:
    """Score a run. `tuned` is empty while the sweeps are unfinished."""

    def held_out_over(rivals: Mapping[str, Record]) -> float:
        best = min(best_held_out(curve, length) for curve in rivals.values())
        return best_held_out(ours, length) / best

    over_adamw = None
    if tuned and times is not None:
        loss = loss_after(ours, times, times.peer(peers.TUNED_ADAMW, length))
        over_adamw = loss / final_loss(tuned[peers.TUNED_ADAMW])
    return Score(
        untuned=speed_up(ours, untuned, length, times),
        tuned=speed_up(ours, tuned, length, times) if tuned else None,
        final_over_adam=loss_at(ours, length) / final_loss(untuned[peers.ADAM]),
        over_tuned_adamw=over_adamw,
        held_out_over_untuned=held_out_over(untuned),
        held_out_over_tuned=held_out_over(tuned) if tuned else None,
    )
