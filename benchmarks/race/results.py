"""The race's stored results, and the keys that they are found by."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..harness import sweep
from ..harness.store import Key, Record, Store, loss_of
from . import peers
from .peers import Peer
from .task import Task

UNTUNED, ADAMW, TUNED = GROUPS = "the best untuned peer", "tuned AdamW", "the best tuned peer"

Curves = dict[Peer, Record]


class Stores(NamedTuple):
    """The peers' curves, and the curves and times of our settings."""

    peers: Store
    ours: Store


def open_stores(folder: Path, tier: str, *, published: bool) -> Stores:
    """Open a tier's results. Trials have a file of their own, which git and the docs ignore."""
    ours = "published" if published else "trials"
    return Stores(*(Store(folder / f"race-{tier}-{kind}.jsonl") for kind in ("peers", ours)))


class Field(NamedTuple):
    """The peers' results on one task. `edition` identifies its revision, size and data."""

    task: Task
    edition: str
    store: Store

    def key(self, **fields: object) -> Key:
        """Return the key of a result on this task."""
        return {"task": self.task.name, "edition": self.edition, **fields}

    def peer_key(self, peer: Peer, seed: int) -> Key:
        """Return the key of a peer's curve."""
        return self.key(peer=peer.name, rate=peer.rate, seed=seed)

    def sweep(self, name: str) -> dict[float, float]:
        """Return a tuned peer's lowest held-out loss at each rate tried on the first seed."""
        runs = self.store.find(**self.key(peer=name, seed=0))
        return {run["key"]["rate"]: lowest(run) for run in runs}

    def unswept(self) -> list[Peer]:
        """Return the runs that the sweeps need next."""
        return [
            Peer(name, rate)
            for name, guess in peers.swept(self.task).items()
            for rate in sweep.missing_rates(self.sweep(name), guess, side=1)
        ]

    def tuned(self) -> list[Peer]:
        """Return the tuned peers at their best rates; the rate is None until its sweep is done."""
        return [
            Peer(name, sweep.best_rate(self.sweep(name), guess, side=1))
            for name, guess in peers.swept(self.task).items()
        ]

    def groups(self, seed: int) -> dict[str, Curves]:
        """Return the curves of each of `GROUPS`, or nothing while one of them is missing."""
        tuned = self.tuned()
        members = {UNTUNED: peers.untuned(self.task), ADAMW: tuned[:1], TUNED: tuned}
        groups = {
            name: {peer: self.store.get(self.peer_key(peer, seed)) or {} for peer in group}
            for name, group in members.items()
        }
        return groups if all(all(curves.values()) for curves in groups.values()) else {}


def lowest(curve: Record, losses: str = "held_out", length: float = float("inf")) -> float:
    """Return the lowest loss of a curve from its first step to `length`."""
    evaluations = zip(curve["steps"], curve[losses], strict=True)
    return min(loss_of(loss) for step, loss in evaluations if 0 < step <= length)


def target(curves: Iterable[Record]) -> float:
    """Return the lowest held-out loss of these peers."""
    return min(map(lowest, curves))
