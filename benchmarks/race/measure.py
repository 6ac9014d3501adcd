"""What a worker measures: a curve of losses by step, or the times of a task's entrants."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import numpy as np

from asdm2core import Config

from ..harness.store import Record, loss_of
from ..harness.training import Batches, checkpoints
from . import peers
from .peers import Peer
from .tasks import Task, split

PATIENCE = 3  # A run that needs more than this many times the task's steps has missed.
_BLOCK = 10  # A peer is timed in multiples of this, the period of SOAP's refresh.
_PEER_TURNS = 8


class Run(Protocol):
    """One optimizer on one task and seed, in either framework."""

    @property
    def compile_seconds(self) -> float:
        """The time spent compiling so far."""

    def advance(self, batches: np.ndarray) -> float:
        """Take a step on each batch of row numbers, and return the seconds that took."""

    def evaluate(self) -> tuple[float, float]:
        """Return the training loss and the held-out loss."""

    def state_size(self) -> float:
        """Return the size of the optimizer's state, in parameters' worth."""


def _start(
    task: Task, path: Path, entrant: Peer | Config, seed: int, device: str
) -> tuple[Run, Batches]:
    batches = Batches(len(split(task, path).train.x), task.batch, seed)
    if task.framework == "jax":
        from . import jax_race

        return jax_race.Run(task, path, entrant, seed, device), batches
    from . import torch_race

    return torch_race.Run(task, path, entrant, seed, device), batches


def settles(record: Record, task: Task, target: float) -> bool:
    """Say whether a curve is long enough to tell a hit of `target` from a miss."""
    step, losses = record["steps"][-1], [loss_of(loss) for loss in record["train"]]
    diverged = not math.isfinite(losses[-1])
    hit = step >= task.steps and min(losses) <= target
    return diverged or hit or step >= PATIENCE * task.steps


def curve(
    task: Task, path: Path, entrant: Peer | Config, seed: int, device: str, target: float = math.inf
) -> Record:
    """Run for the task's length, and beyond it only until the training loss has met `target`."""
    run, batches = _start(task, path, entrant, seed, device)
    train, held_out = run.evaluate()
    record: Record = {"steps": [0], "train": [train], "held_out": [held_out]}
    for step in checkpoints(task.steps, PATIENCE * task.steps):
        run.advance(batches.draw(step - record["steps"][-1]))
        for name, value in zip(record, (step, *run.evaluate()), strict=True):
            record[name].append(value)
        if settles(record, task, target):
            break
    return {**record, "state": run.state_size()}


def timing(task: Task, path: Path, configs: Mapping[str, Config], device: str) -> Record:
    """Time our settings and every peer side by side, in turns.

    A peer's steps all cost the same, so it takes a few short turns. Ours do not: each setting
    runs the task's whole length, and its time is kept as a function of the step.
    """
    names = peers.UNTUNED[task.framework] + peers.TUNED[task.framework]
    # The rate does not change the cost of a step, and this one is safe.
    rates = dict.fromkeys(peers.TUNED[task.framework], peers.ADAM_RATE)
    rivals = {name: _start(task, path, Peer(name, rates.get(name)), 0, device) for name in names}
    for run, batches in rivals.values():
        run.advance(batches.draw(3))  # Allocates the state and the framework's kernels.
    ours = {name: _start(task, path, config, 0, device) for name, config in configs.items()}

    steps = [0, *checkpoints(task.steps, task.steps)]
    block = _BLOCK * max(1, task.steps // (100 * _BLOCK))
    elapsed = {name: [0.0] for name in ours}
    turns: dict[str, list[float]] = {name: [] for name in rivals}
    for index, gap in enumerate(np.diff(steps).tolist()):
        for name, (run, batches) in ours.items():
            elapsed[name].append(elapsed[name][-1] + run.advance(batches.draw(gap)))
        if index % max(1, len(steps) // _PEER_TURNS) == 0:
            for name, (run, batches) in rivals.items():
                run.advance(batches.draw(1))  # Brings this peer's arrays back into the cache.
                turns[name].append(run.advance(batches.draw(block)) / block)
    return {
        "steps": steps,
        "peers": {
            name: {"step_seconds": float(np.mean(turns[name])), "compile": run.compile_seconds}
            for name, (run, _) in rivals.items()
        },
        "ours": {
            name: {"seconds": elapsed[name], "compile": run.compile_seconds}
            for name, (run, _) in ours.items()
        },
    }
