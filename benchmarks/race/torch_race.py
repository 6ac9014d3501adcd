"""A run of a PyTorch task."""

import copy
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch._dynamo.utils import counters

from asdm2core import Config

from ..harness import machine
from . import torch_models, torch_peers
from .peers import Peer
from .tasks import Task, split


class _Ours(torch_peers.Stepper):
    def __init__(self, model: nn.Module, config: Config) -> None:
        from asdm2.torch import ASDM2

        super().__init__(ASDM2(model, config))

    def step(self, loss: Callable[[], Tensor]) -> None:
        self.optimizer.step(loss)


def _tensors(value: Any, seen: set[int]) -> Iterator[Tensor]:
    """Yield every tensor that an object holds, however deep."""
    if id(value) in seen or isinstance(value, type) or type(value) is type(torch):
        return
    seen.add(id(value))
    if isinstance(value, Tensor):
        yield value
        return
    if isinstance(value, dict):
        children = list(value.values())
    elif isinstance(value, list | tuple):
        children = list(value)
    else:
        children = list(getattr(value, "__dict__", {}).values())
        children += [getattr(value, name, None) for name in getattr(value, "__slots__", ())]
    for child in children:
        yield from _tensors(child, seen)


def _storages(value: Any) -> dict[int, int]:
    storages = (tensor.untyped_storage() for tensor in _tensors(value, set()))
    return {storage.data_ptr(): storage.nbytes() for storage in storages}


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
        self.compile_seconds = 0.0

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize()
        return self._clock()

    def advance(self, batches: np.ndarray) -> float:
        """Take a step on each batch of row numbers, and return the seconds that took.

        A step during which torch.compile was at work counts as compilation instead.
        """
        x, y = self._train
        compiling = 0.0
        all_rows = torch.from_numpy(batches).to(self._device)
        start = self._now()
        for rows in all_rows:
            frames, before, wall = counters["frames"]["total"], self._clock(), time.perf_counter()
            self._stepper.step(partial(self._model, x[rows], y[rows]))
            if counters["frames"]["total"] != frames:
                compiling += self._now() - before
                self.compile_seconds += time.perf_counter() - wall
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
        own = _storages([self._model, [param.grad for param in params], self._train])
        held = sum(size for at, size in _storages(self._stepper).items() if at not in own)
        return held / sum(param.nbytes for param in params)
