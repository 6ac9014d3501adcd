"""The race's stored results, and the keys that they are found by."""

from pathlib import Path
from typing import NamedTuple

from ..harness import sweep
from ..harness.store import Key, Record, Store, loss_of
from . import peers
from .peers import Peer
from .tasks import Task


class Stores(NamedTuple):
    """The peers' curves, and the curves and timings of our settings."""

    peers: Store
    ours: Store


def open_stores(folder: Path, *, published: bool, device: str = "cpu") -> Stores:
    """Open the results. Trials have a file of their own, which git and the docs ignore."""
    kept = "race-gpu.jsonl" if device == "gpu" else "race-published.jsonl"
    ours = kept if published else "race-trials.jsonl"
    return Stores(Store(folder / "race-peers.jsonl"), Store(folder / ours))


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
        """Return a tuned peer's final loss at each rate tried on the first seed."""
        runs = self.store.find(**self.key(peer=name, seed=0))
        return {run["key"]["rate"]: final_loss(run) for run in runs}

    def untuned(self) -> list[Peer]:
        """Return the untuned peers that the task's framework has."""
        return [Peer(name) for name in peers.UNTUNED[self.task.framework]]

    def tuned(self) -> list[Peer]:
        """Return the tuned peers at their best rates; the rate is None until its sweep is done."""
        names = peers.TUNED[self.task.framework]
        return [Peer(name, sweep.best_rate(self.sweep(name), peers.FIRST_GUESS)) for name in names]

    def curves(self, group: list[Peer], seed: int) -> dict[str, Record]:
        """Return the group's curves by name, or nothing while one of them is missing."""
        found = {peer.name: self.store.get(self.peer_key(peer, seed)) for peer in group}
        present = {name: curve for name, curve in found.items() if curve is not None}
        return present if len(present) == len(group) else {}


def final_loss(curve: Record) -> float:
    """Return the last training loss of a curve."""
    return loss_of(curve["train"][-1])


def target(curves: dict[str, Record]) -> float:
    """Return the lowest final loss of these peers."""
    return min(map(final_loss, curves.values()))
