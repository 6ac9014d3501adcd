"""Scoring one run of ours against a group of peers on the same task and seed."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..harness.store import Record, loss_of
from .results import Curves, lowest, target
from .task import PATIENCE

STEPS, TIME, RUNNING_TIME = MEASURES = "steps", "time", "time without start-up"


class Cost(NamedTuple):
    """What it takes us, and a peer by its name, to come to a step."""

    ours: Callable[[float], float]
    peer: Callable[[str, float], float]


IN_STEPS = Cost(lambda step: step, lambda name, step: step)


def in_seconds(timed: Record, *, start_up: bool) -> Cost:
    """Read the cost in time from a timed curve. Steps past its end cost as in its second half."""
    steps, times = timed["steps"], timed["times"]

    def ours(step: float) -> float:
        length = steps[-1]
        at_step, half, end = np.interp([step, length / 2, length], steps, times["seconds"])
        beyond = max(0, step - length) * (end - half) / (length / 2)
        return float(at_step + beyond + start_up * np.interp(step, steps, times["start_up"]))

    def peer(name: str, step: float) -> float:
        own = times["peers"][name]
        return float(step * own["step"] + start_up * own["start_up"])

    return Cost(ours, peer)


def costs(timed: Record | None) -> dict[str, Cost]:
    """Return the cost in each of `MEASURES` that was taken."""
    if timed is None:
        return {STEPS: IN_STEPS}
    seconds = partial(in_seconds, timed)
    return {STEPS: IN_STEPS, TIME: seconds(start_up=True), RUNNING_TIME: seconds(start_up=False)}


def first_step(curve: Record, level: float, name: str = "held_out") -> float | None:
    """Return the step at which the loss first falls to `level`, linear between evaluations."""
    steps, losses = curve["steps"], [loss_of(loss) for loss in curve[name]]
    for index in range(1, len(steps)):
        before, after = losses[index - 1], losses[index]
        if after <= level:
            unneeded = (level - after) / (before - after) if before > level else 0.0
            return float(steps[index] - unneeded * (steps[index] - steps[index - 1]))
    return None


def _earliest(rivals: Curves, level: float, cost: Cost) -> float:
    arrivals = ((peer.name, first_step(curve, level)) for peer, curve in rivals.items())
    return min(cost.peer(name, step) for name, step in arrivals if step is not None)


def missed(ours: Record, rivals: Curves, name: str = "held_out") -> bool:
    """Say whether our run never reached the rivals' lowest loss."""
    return lowest(ours, name) > target(rivals.values())


def speed_up(
    ours: Record, rivals: Curves, length: int, cost: Cost, name: str = "held_out"
) -> float:
    """Return the first rival's cost to the rivals' lowest loss, over ours.

    A miss is compared at our own lowest loss instead. We are then charged no less than the rivals
    need for theirs, so it scores below 1, and the lower the wider it is.
    """
    theirs, own = target(rivals.values()), lowest(ours, name)
    level = max(theirs, own)
    arrival = first_step(ours, level, name) if own < loss_of(ours[name][0]) else None
    spent = cost.ours(PATIENCE * length if arrival is None else arrival)
    if own > theirs:
        spent = max(spent, _earliest(rivals, theirs, cost))
    return _earliest(rivals, level, cost) / spent
