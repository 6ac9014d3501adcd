"""A setting's scores on a task, gathered over seeds."""

import statistics
from collections.abc import Iterable
from typing import NamedTuple

from ..harness.store import Record, Store
from . import peers
from .results import Field
from .score import Score, Times, score

COST_STEPS = 4000  # The length of run over which a step's cost is averaged.


def geometric_mean(values: Iterable[float | None]) -> float | None:
    """Return the geometric mean, or None unless there are values and all were measured."""
    listed = list(values)
    measured = [value for value in listed if value is not None]
    return statistics.geometric_mean(measured) if measured and measured == listed else None


class Standing(NamedTuple):
    """One setting on one task."""

    field: Field
    curves: list[Record]
    scores: list[Score]
    timing: Record | None

    def speed_up(self, group: str, measure: str) -> float | None:
        """Return the speed-up over the "untuned" or "tuned" peers, in "time" or "steps"."""
        speed_ups = (getattr(entry, group) for entry in self.scores)
        return geometric_mean(each and getattr(each, measure) for each in speed_ups)

    def misses(self, group: str) -> int:
        """Count the seeds that did not reach the target of the "untuned" or "tuned" peers."""
        return sum(each.missed for entry in self.scores if (each := getattr(entry, group)))

    def ratio(self, name: str) -> float | None:
        """Return the geometric mean over seeds of one of a score's ratios of losses."""
        return geometric_mean(getattr(entry, name) for entry in self.scores)

    def worst_over_adam(self) -> float:
        """Return the worst seed's final loss over Adam's."""
        return max(entry.final_over_adam for entry in self.scores)

    def cost(self) -> float | None:
        """Return the mean cost of a step, in AdamW steps."""
        if self.timing is None:
            return None
        times = Times(self.timing)
        return times.ours(COST_STEPS) / times.peer(peers.TUNED_ADAMW, COST_STEPS)

    def state(self) -> float:
        """Return the size of the state, in parameters' worth."""
        return float(max(curve["state"] for curve in self.curves))


def standing(
    field: Field, store: Store, setting: str, version: str, device: str, seeds: int | None = None
) -> Standing | None:
    """Score the stored runs of one version of a setting; None if there are none."""
    key = field.key(setting=setting, version=version)
    timing = store.get({**key, "kind": "timing", "device": device})
    times = None if timing is None else Times(timing)
    curves, scores = [], []
    for curve in sorted(store.find(**key, kind="curve"), key=lambda curve: curve["key"]["seed"]):
        seed = curve["key"]["seed"]
        if seeds is None or seed < seeds:
            untuned, tuned = (
                field.curves(group, seed) for group in (field.untuned(), field.tuned())
            )
            curves.append(curve)
            scores.append(score(curve, untuned, tuned, field.task.steps, times))
    return Standing(field, curves, scores, timing) if curves else None


def published(field: Field, store: Store) -> dict[str, Standing]:
    """Score the newest version of each setting, with its newest timing."""
    versions = {
        r["key"]["setting"]: r["key"]["version"] for r in store.find(**field.key(kind="curve"))
    }
    standings = {}
    for setting, version in versions.items():
        timings = store.find(**field.key(setting=setting, version=version, kind="timing"))
        device = timings[-1]["key"]["device"] if timings else "cpu"
        standings[setting] = standing(field, store, setting, version, device)
    return {setting: entry for setting, entry in standings.items() if entry is not None}
