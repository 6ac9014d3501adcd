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
from . import torch_peers
from .peers import Peer
from .task import Task, split
from .torch_model import trained

_NORM_ROWS = 1024  # For BatchNorm's statistics. From 64, a fine-tune's loss is a tenth higher.


class _Ours(torch_peers.Stepper):
    def __init__(self, model: nn.Module, config: Config) -> None:
        self.optimizer = ASDM2(model, config)
        super().__init__(trained(model))

    def step(self, loss: Callable[[], Tensor]) -> None:
        self.optimizer.step(loss)

    def average(self) -> list[Tensor] | None:
        with self.optimizer.averaged():
            average = [param.detach().clone() for param in self.params]
        return None if all(map(torch.equal, average, self.params)) else average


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
        torch.manual_seed(seed)
        self._model = task.model()(task, path).to(self._device).train()
        self.parameters = sum(param.numel() for param in trained(self._model))
        self._seed, self._steps = seed, 0
        self._clock = machine.clock(device)
        start = self._now()
        self._stepper = (
            torch_peers.build(entrant, self._model, task)
            if isinstance(entrant, Peer)
            else _Ours(self._model, entrant)
        )
        self.start_up_seconds = self._now() - start

    @property
    def compile_seconds(self) -> float:
        """The time spent compiling. The peers compile nothing."""
        return self._stepper.optimizer.compile_seconds if isinstance(self._stepper, _Ours) else 0.0

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize()
        return self._clock()

    def advance(self, batches: np.ndarray) -> float:
        """Take a step on each batch of row numbers, and return the seconds that took.

        The first step, and one that compiles, count at the mean of the others. What they take
        beyond that goes to `start_up_seconds`.
        """
        x, y = self._train
        # Dropout and augmentation must not depend on what else runs in this process.
        torch.manual_seed(hash((self._seed, self._steps)))
        all_rows, unusual = torch.from_numpy(batches).to(self._device), []
        start = self._now()
        for rows in all_rows:
            compiled, before = self.compile_seconds, self._clock()
            self._stepper.step(partial(self._model, x[rows], y[rows]))
            if not self._steps or self.compile_seconds != compiled:
                unusual.append(self._now() - before)
            self._steps += 1
        total = self._now() - start
        seconds = (total - sum(unusual)) * len(batches) / max(1, len(batches) - len(unusual))
        self.start_up_seconds += total - seconds
        return seconds

    def _averaged_model(self) -> nn.Module:
        """Return a model with the optimizer's average, and BatchNorm's statistics to fit it."""
        if (average := self._stepper.average()) is None:
            return self._model
        frozen = {id(param): param for param in self._model.parameters() if not param.requires_grad}
        model = copy.deepcopy(self._model, frozen).eval()
        for param, value in zip(trained(model), average, strict=True):
            param.copy_(value)
        if norms := [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]:
            for norm in norms:
                norm.train().momentum = 1.0
            model(*(array[:_NORM_ROWS] for array in self._train))
        return model.eval()

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """Return the losses: a peer's at its answer, and ours as the model stands and averaged."""
        self._model.eval()
        is_peer, averaged = not isinstance(self._stepper, _Ours), self._averaged_model()
        judged = averaged if is_peer else self._model
        losses = {"train": judged(*self._probe), "held_out": judged(*self._held_out)}
        if not is_peer:
            same = averaged is judged
            losses["averaged"] = losses["held_out"] if same else averaged(*self._held_out)
        self._model.train()
        return {name: float(loss) for name, loss in losses.items()}

    def state_size(self) -> float:
        """Return the bytes that the optimizer holds over the bytes of the parameters."""
        params = trained(self._model)
        own = [self._model, [param.grad for param in params], self._train]
        held = _bytes_held([own, self._stepper]) - _bytes_held(own)
        return held / sum(param.nbytes for param in params)
