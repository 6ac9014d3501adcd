"""What a worker measures: a curve of losses by step, and with it the times of a task's entrants."""

import math
import statistics
from importlib import import_module
from pathlib import Path
from typing import Protocol

import numpy as np

from asdm2core import Config

from ..harness.store import Record, loss_of
from ..harness.training import Batches
from . import peers
from .peers import Peer
from .task import PATIENCE, Task, split

_BLOCK = 10  # A peer is timed in multiples of this, the period of SOAP's refresh.


class Run(Protocol):
    """One optimizer on one task and seed, in either framework."""

    parameters: int
    """How many are trained."""
    start_up_seconds: float
    """The time spent so far on making the optimizer, compiling and warming up."""

    def advance(self, batches: np.ndarray) -> float:
        """Take a step on each batch of row numbers, and return the seconds, less start-up."""

    def evaluate(self) -> dict[str, float]:
        """Return the losses "train" and "held_out", and for ASDM2 the held-out "averaged"."""

    def state_size(self) -> float:
        """Return the size of the optimizer's state, in parameters' worth."""


def start(
    task: Task, path: Path, entrant: Peer | Config, seed: int, device: str
) -> tuple[Run, Batches]:
    """Return a run at its first weights, and its minibatches."""
    framework = import_module(f".{task.framework}_race", __package__)
    batches = Batches(len(split(task, path).train.x), task.batch, seed)
    return framework.Run(task, path, entrant, seed, device), batches


class _Rivals:
    """A task's peers, which take short turns beside our run. All steps of a peer cost the same."""

    def __init__(self, task: Task, path: Path, device: str) -> None:
        # The rate does not change the cost of a step, and this one is safe.
        swept = [Peer(name, peers.FINE_TUNING_RATE) for name in peers.swept(task)]
        # The first also pays for what the framework loads once, and so is replaced by the second.
        entrants = swept[:1] + swept + [peer for peer in peers.untuned(task) if peer.rate is None]
        self._runs = {}
        for peer in entrants:
            run, batches = self._runs[peer.name] = start(task, path, peer, 0, device)
            run.advance(batches.draw(3))
        self._block = _BLOCK * max(1, task.steps // (100 * _BLOCK))
        self._seconds: dict[str, list[float]] = {name: [] for name in self._runs}
        turns = min(max(task.steps // (8 * self._block), 2), 8)
        self._due = [task.steps * (turn + 0.5) / turns for turn in range(turns)]

    def catch_up(self, step: int) -> None:
        """Take the turns that are due once our run has come to `step`."""
        while self._due and self._due[0] <= step:
            del self._due[0]
            for name, (run, batches) in self._runs.items():
                run.advance(batches.draw(1))  # Brings this peer's arrays back into the cache.
                self._seconds[name].append(run.advance(batches.draw(self._block)) / self._block)

    def times(self) -> Record:
        """Return each peer's seconds for a step and for starting up."""
        self.catch_up(math.inf)  # Our run may have diverged before their turns.
        return {
            name: {"step": statistics.mean(self._seconds[name]), "start_up": run.start_up_seconds}
            for name, (run, _) in self._runs.items()
        }


def settles(record: Record, task: Task, target: float) -> bool:
    """Say whether a curve is long enough to tell a hit of `target` from a miss."""
    step = record["steps"][-1]
    judged = [
        list(map(loss_of, record[name])) for name in ("held_out", "averaged") if name in record
    ]
    diverged = not math.isfinite(judged[0][-1])
    hit = step >= task.steps and all(min(losses) <= target for losses in judged)
    return diverged or hit or step >= PATIENCE * task.steps


def curve(
    task: Task,
    path: Path,
    entrant: Peer | Config,
    seed: int,
    device: str,
    target: float = math.inf,
    *,
    timed: bool = False,
) -> Record:
    """Run for the task's length, and beyond it only until the held-out loss has met `target`.

    If `timed`, the peers are timed beside it. Its own steps differ in cost, so its time is kept
    at each evaluation.
    """
    rivals = _Rivals(task, path, device) if timed else None
    run, batches = start(task, path, entrant, seed, device)
    record: Record = {"steps": [0]} | {name: [loss] for name, loss in run.evaluate().items()}
    seconds, start_up = [0.0], [run.start_up_seconds]
    for step in task.checkpoints():
        seconds.append(seconds[-1] + run.advance(batches.draw(step - record["steps"][-1])))
        start_up.append(run.start_up_seconds)
        for name, value in ({"steps": step} | run.evaluate()).items():
            record[name].append(value)
        if rivals:
            rivals.catch_up(step)
        if settles(record, task, target):
            break
    record |= {"state": run.state_size(), "parameters": run.parameters}
    if rivals:
        record["times"] = {"seconds": seconds, "start_up": start_up, "peers": rivals.times()}
    return record
