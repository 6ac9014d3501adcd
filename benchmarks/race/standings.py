"""A setting's scores on a task, gathered over seeds."""

import math
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..harness.store import Record, Store, loss_of
from . import peers, score, tiers
from .results import Curves, Field, open_stores


def geometric_mean(values: Iterable[float | None]) -> float | None:
    """Return the geometric mean, or None unless there are values and all were measured."""
    listed = list(values)
    if not listed or None in listed:
        return None
    return 0.0 if 0 in listed else statistics.geometric_mean(listed)


class Seed(NamedTuple):
    """Our curve on one seed, and those of each group of peers."""

    ours: Record
    groups: dict[str, Curves]


class Standing(NamedTuple):
    """One setting on one task."""

    field: Field
    seeds: list[Seed]

    def timed(self) -> Record | None:
        """Return the curve that has times, if one has."""
        return next((seed.ours for seed in self.seeds if "times" in seed.ours), None)

    def speed_ups(self, group: str, measure: str, losses: str = "held_out") -> list[float]:
        """Return each seed's speed-up over a group of peers, or none if it was not timed."""
        cost, length = score.costs(self.timed()).get(measure), self.field.task.steps
        if cost is None:
            return []
        return [score.speed_up(s.ours, s.groups[group], length, cost, losses) for s in self.seeds]

    def speed_up(self, group: str, measure: str, losses: str = "held_out") -> float | None:
        """Return the geometric mean of `speed_ups`."""
        return geometric_mean(self.speed_ups(group, measure, losses))

    def misses(self, group: str) -> int:
        """Count the seeds that never reached a group's lowest held-out loss."""
        return sum(score.missed(seed.ours, seed.groups[group]) for seed in self.seeds)

    def diverged(self) -> int:
        """Count the seeds whose loss stopped being finite."""
        return sum(loss_of(seed.ours["held_out"][-1]) == math.inf for seed in self.seeds)

    def cost(self, measure: str) -> float | None:
        """Return the time of the task's steps, over AdamW's."""
        cost, length = score.costs(self.timed()).get(measure), self.field.task.steps
        return cost and cost.ours(length) / cost.peer(peers.ADAMW, length)

    def state(self) -> float:
        """Return the size of the state, in parameters' worth."""
        return float(max(seed.ours["state"] for seed in self.seeds))


def standing(
    field: Field, store: Store, setting: str, version: str, device: str, seeds: int | None = None
) -> Standing | None:
    """Gather the stored runs of one version of a setting; None if there are none."""
    curves = store.find(**field.key(setting=setting, version=version, device=device))
    by_seed = {curve["key"]["seed"]: curve for curve in curves}
    kept = [
        Seed(by_seed[seed], groups)
        for seed in sorted(by_seed)
        if (seeds is None or seed < seeds) and (groups := field.groups(seed))
    ]
    return Standing(field, kept) if kept else None


def published(folder: Path, tier: str, setting: str) -> list[Standing]:
    """Gather a setting's newest runs on a CPU, on each task of a tier as it is now."""
    stores, found = open_stores(folder, tier, published=True), []
    for task in tiers.tasks(tier, "cpu").values():
        runs = stores.ours.find(task=task.name, setting=setting, device="cpu")
        keys = [run["key"] for run in runs if run["key"]["edition"].startswith(task.edition(""))]
        for key in keys[-1:]:
            field = Field(task, key["edition"], stores.peers)
            found.append(standing(field, stores.ours, setting, key["version"], "cpu"))
    return [entry for entry in found if entry is not None]
