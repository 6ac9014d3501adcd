"""Which runs the race still lacks, most needed first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from ..harness.jobs import Job
from ..harness.settings import Setting
from ..harness.store import Key, Record, Store
from . import measure, peers
from .results import Field, target


@dataclass
class Heat:
    """One task, with the settings of ours that race on it."""

    field: Field
    path: Path
    ours: Sequence[Setting]
    store: Store
    device: str
    timing: Literal["missing", "again", "none"] = "missing"

    def __post_init__(self) -> None:
        self.versions = {s.name: s.version(self.field.task.framework) for s in self.ours}

    def peer_jobs(self, seed: int) -> Iterator[Job]:
        """Yield the peers' missing curves. The first seed carries the sweeps."""
        task, store = self.field.task, self.field.store
        winners = [peer for peer in self.field.tuned() if peer.rate is not None]
        tuned = self.field.unswept() if seed == 0 else winners
        for peer in dict.fromkeys(tuned + peers.untuned(task)):
            if store.get(key := self.field.peer_key(peer, seed)) is None:
                work = partial(measure.curve, task, self.path, peer, seed, self.device)
                yield Job(f"{task.name}, {peer}, seed {seed}", work, partial(store.add, key))

    def our_jobs(self, seed: int) -> Iterator[Job]:
        """Yield our missing curves, once the peers have set the target that ends them.

        The first seed's run is the one that is timed.
        """
        task, groups = self.field.task, self.field.groups(seed)
        if not groups:
            return
        goal = min(target(curves.values()) for curves in groups.values())
        timed = seed == 0 and self.timing != "none"
        for setting in self.ours:
            version = self.versions[setting.name]
            key = self.field.key(
                setting=setting.name, version=version, device=self.device, seed=seed
            )
            stored = self.store.get(key)
            if (
                stored is None
                or not measure.settles(stored, task, goal)
                or (timed and (self.timing == "again" or "times" not in stored))
            ):
                where = task, self.path, setting.config, seed, self.device, goal
                work = partial(setting.run, partial(measure.curve, *where, timed=timed))
                keep = partial(self._keep, key, setting)
                yield Job(f"{task.name}, {setting.name}, seed {seed}", work, keep)

    def _keep(self, key: Key, setting: Setting, result: Record) -> None:
        self.store.add(key, {"spec": setting.spec, **result})


def missing(heats: Sequence[Heat], seeds: int) -> Iterator[Job]:
    """Yield the jobs that can start now, seed by seed, so that a race cut short can be scored."""
    for seed in range(seeds):
        for heat in heats:
            yield from heat.our_jobs(seed)
            yield from heat.peer_jobs(seed)
