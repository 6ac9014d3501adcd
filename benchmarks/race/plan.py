"""Which runs the race still lacks, most needed first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..harness import sweep
from ..harness.jobs import Job
from ..harness.settings import Setting
from ..harness.store import Key, Record, Store
from . import measure, peers
from .peers import Peer
from .results import Field, target


@dataclass
class Heat:
    """One task, with the settings of ours that race on it."""

    field: Field
    path: Path
    ours: Sequence[Setting]
    store: Store
    device: str
    chase_tuned: bool = False
    retime: bool = False

    def __post_init__(self) -> None:
        framework = self.field.task.framework
        self._versions = {s.name: s.version(framework) for s in self.ours}

    def _key(self, setting: Setting, **fields: object) -> Key:
        return self.field.key(setting=setting.name, version=self._versions[setting.name], **fields)

    def _peer_jobs(self, group: Sequence[Peer], seed: int) -> Iterator[Job]:
        task, store = self.field.task, self.field.store
        for peer in group:
            if store.get(key := self.field.peer_key(peer, seed)) is None:
                work = partial(measure.curve, task, self.path, peer, seed, self.device)
                name = f"{task.name}, {peer.name}, rate {peer.rate}, seed {seed}"
                yield Job(name, work, partial(store.add, key))

    def peer_jobs(self, seed: int) -> Iterator[Job]:
        """Yield the peers' missing curves. The first seed carries the sweeps."""
        yield from self._peer_jobs(self.field.untuned(), seed)
        for peer in self.field.tuned():
            if peer.rate is not None:
                yield from self._peer_jobs([peer], seed)
            elif seed == 0:
                rates = sweep.missing_rates(self.field.sweep(peer.name), peers.FIRST_GUESS)
                yield from self._peer_jobs([Peer(peer.name, rate) for rate in rates], seed)

    def our_jobs(self, seed: int) -> Iterator[Job]:
        """Yield our missing curves, once the peers have set the target that ends them."""
        task = self.field.task
        groups = [self.field.untuned()] + ([self.field.tuned()] if self.chase_tuned else [])
        rivals = [self.field.curves(group, seed) for group in groups]
        if not all(rivals):
            return
        goal = min(map(target, rivals))
        for setting in self.ours:
            key = self._key(setting, kind="curve", seed=seed)
            stored = self.store.get(key)
            if stored is None or not measure.settles(stored, task, goal):
                where = task, self.path, setting.config, seed, self.device, goal
                work = partial(setting.run, measure.curve, *where)
                keep = partial(self._keep_curve, key, setting)
                yield Job(f"{task.name}, {setting.name}, seed {seed}", work, keep)

    def _keep_curve(self, key: Key, setting: Setting, result: Record) -> None:
        self.store.add(key, {"spec": setting.spec, **result})

    def timing_jobs(self) -> Iterator[Job]:
        """Yield one job that times the settings which have no timing on this device."""
        task = self.field.task
        keys = {s.name: self._key(s, kind="timing", device=self.device) for s in self.ours}
        due = [s for s in self.ours if self.retime or self.store.get(keys[s.name]) is None]

        def keep(result: Record) -> None:
            for name, own in result["ours"].items():
                self.store.add(keys[name], {**result, "ours": own})

        if due:
            configs = {setting.name: setting.config for setting in due}
            work = partial(measure.timing, task, self.path, configs, self.device)
            yield Job(f"{task.name}, timing", work, keep)

    def versions(self) -> dict[str, str]:
        """Return the version of each setting, by name."""
        return self._versions


def missing(heats: Sequence[Heat], seeds: int, *, timed: bool) -> Iterator[Job]:
    """Yield the jobs that can start now, seed by seed, so that a race cut short can be scored."""
    for seed in range(seeds):
        for heat in heats:
            yield from heat.our_jobs(seed)
            yield from heat.peer_jobs(seed)
            if timed and seed == 0:
                yield from heat.timing_jobs()
