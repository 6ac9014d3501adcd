"""A run of a PyTorch task."""

import copy
import gc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from numpy.lib.array_utils import byte_bounds
from torch import Tensor, nn

from asdm2.torch import ASDM2
from asdm2core import Config

from ..harness import machine
from . import torch_models, torch_peers
from .peers import Peer
from .tasks import Task, split


class _Ours(torch_peers.Stepper):
    def __init__(self, model: nn.Module, config: Config) -> None:
        super().__init__(ASDM2(model, config))

    def step(self, loss: Callable[[], Tensor]) -> None:
        self.optimizer.step(loss)


def _spans(value: Any, seen: set[int]) -> Iterator[tuple[int, int]]:
    """Yield the addresses at which each tensor or array in an object starts and ends."""
    if id(value) in seen or isinstance(value, type | ModuleType | FunctionType):
        return
    seen.add(id(value))
    if isinstance(value, Tensor):
        storage = value.untyped_storage()
        yield storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    elif isinstance(value, np.ndarray):
        yield byte_bounds(value)
    else:
        for child in gc.get_referents(value):
            yield from _spans(child, seen)


def _bytes_held(value: Any) -> int:
    """Count memory that several views share once."""
    total = reached = 0
    for start, end in sorted(_spans(value, set())):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


class Run:
    """One optimizer on one task and seed."""

    def __init__(
        self, task: Task, path: Path, entrant: Peer | Config, seed: int, device: str
    ) -> None:
        torch.set_flush_denormal(True)  # As XLA does. They would make a step's cost erratic.
        self._device = torch.device("cuda" if device == "gpu" else "cpu")
        self._train, self._probe, self._held_out = (
            [torch.from_numpy(array).to(self._device) for array in rows]
            for rows in split(task, path)
        )
        self._model = torch_models.build(task.name, path, seed).to(self._device)
        self._evaluated = copy.deepcopy(self._model)
        for module in self._evaluated.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = 1.0
        self._stepper = (
            torch_peers.build(entrant, self._model, task.steps)
            if isinstance(entrant, Peer)
            else _Ours(self._model, entrant)
        )
        self._clock = machine.clock(device)

    @property
    def compile_seconds(self) -> float:
        """The time spent compiling. The peers compile nothing."""
        optimizer = self._stepper.optimizer
        return optimizer.compile_seconds if isinstance(optimizer, ASDM2) else 0.0

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize()
        return self._clock()

    def advance(self, batches: np.ndarray) -> float:
        """Take a step on each batch of row numbers, and return the seconds that took.

        A step during which ASDM2 compiled its arithmetic counts as compilation instead.
        """
        x, y = self._train
        compiling = 0.0
        all_rows = torch.from_numpy(batches).to(self._device)
        start = self._now()
        for rows in all_rows:
            compiled, before = self.compile_seconds, self._clock()
            self._stepper.step(partial(self._model, x[rows], y[rows]))
            if self.compile_seconds != compiled:
                compiling += self._now() - before
        return self._now() - start - compiling

    @torch.no_grad()
    def evaluate(self) -> tuple[float, float]:
        """Return the training loss and the held-out loss.

        The first pass gives BatchNorm the statistics of the probe at the evaluated weights, so
        that optimizers which average their weights are not judged on stale ones.
        """
        self._stepper.copy_answer(self._model, self._evaluated)
        train = self._evaluated.train()(*self._probe)
        return float(train), float(self._evaluated.eval()(*self._held_out))

    def state_size(self) -> float:
        """Return the bytes that the optimizer holds over the bytes of the parameters."""
        params = list(self._model.parameters())
        own = [self._model, [param.grad for param in params], self._train]
        held = _bytes_held([own, self._stepper]) - _bytes_held(own)
        return held / sum(param.nbytes for param in params)
