"""What a task of either tier is. No framework is imported here."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ..harness.datasets import Rows, load
from ..harness.training import checkpoints

PATIENCE = 2  # Our run may take this many times the task's steps to reach a peer's loss.


class Split(NamedTuple):
    """Rows to train on, the fixed part of them that gives the training loss, and held-out rows."""

    train: Rows
    probe: Rows
    held_out: Rows


@dataclass(frozen=True)
class Task:
    """A task of the race. Raise `revision` after changing its model, its data or its peers.

    Attributes:
        prepare: Turns the data set into rows in random order, with those to hold out last.
        probe: The number of training rows that give the training loss.
        held_out: The number of rows that give the held-out loss.
        shape: The sizes that the model is built with.
        guesses: Where the sweeps of AdamW, Muon and SOAP begin.
        clip: The norm to which the peers' gradients are clipped, where that is the custom.
        pretrained: The name of the first weights on the Hugging Face Hub.
        hidden: Whether the model has hidden matrices, without which Muon is Adam.
    """

    name: str
    framework: Literal["jax", "torch"]
    summary: str
    dataset: str
    prepare: Callable[[Rows], Rows]
    steps: int
    batch: int
    probe: int
    held_out: int
    tier: Literal["small", "real"] = "small"
    shape: tuple[int, ...] = ()
    guesses: tuple[float, float, float] = (0.01, 0.01, 0.01)
    clip: float | None = None
    pretrained: str = ""
    hidden: bool = True
    set_aside: bool = False
    revision: int = 1

    def edition(self, data: str) -> str:
        """Identify all that a stored curve depends on, given the data's fingerprint."""
        sizes = f"{self.steps}x{self.batch}", self.probe, self.held_out, *self.shape
        return "-".join(map(str, (f"r{self.revision}", *sizes, data)))

    def model(self) -> Any:
        """Return what builds the task's model in its framework."""
        module = import_module(f".{self.tier}.{self.framework}_models", __package__)
        return module.MODELS[self.name]

    def checkpoints(self) -> list[int]:
        """Return the steps to evaluate at. At real size an evaluation is dear, so they are few."""
        if self.tier == "small":
            return checkpoints(self.steps, PATIENCE * self.steps)
        fortieths = 1, 2, *range(4, 40 * PATIENCE + 1, 4)
        return sorted({max(1, self.steps * part // 40) for part in fortieths})


def shuffled(rows: Rows) -> Rows:
    """Return the rows in a random order, the same on every call."""
    return rows.take(np.random.default_rng(0).permutation(len(rows.x)))


@functools.lru_cache(maxsize=1)
def split(task: Task, path: Path) -> Split:
    """Prepare a task's data and divide it, the same way for every seed."""
    rows = task.prepare(load(path))
    train = rows.take(slice(-task.held_out))
    return Split(train, train.take(slice(task.probe)), rows.take(slice(-task.held_out, None)))
