"""`asdm2.torch`, compiled or eager, beside the fused `torch.optim.AdamW`."""

import gc
import itertools
import json
from typing import Any

import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile

from asdm2.torch import ASDM2
from asdm2core import Info

from .cases import COMPILED, Update
from .updates import STORED, Bench


def _tensor_bytes() -> int:
    """Return the size of all tensors alive in this process."""
    gc.collect()
    tensors = (x for x in gc.get_objects() if type(x) in (Tensor, nn.Parameter))
    storages = (x.untyped_storage() for x in tensors if not x.is_meta)
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def _give(params: nn.ParameterList, grads: list[Tensor]) -> None:
    for param, grad in zip(params, grads, strict=True):
        param.grad = grad


class TorchBench(Bench):
    """The closure hands over a stored gradient, so the presets take differences."""

    def __init__(self, case: Update, device: str) -> None:
        super().__init__(case, device)
        torch.set_flush_denormal(True)  # As XLA does.
        place = "cuda" if device == "gpu" else "cpu"
        if device == "gpu":
            torch.cuda.empty_cache()
        theta, adam, *self._stored = (
            [torch.tensor(x, device=place) for x in self.draw(seed)] for seed in range(2 + STORED)
        )
        self._model, self._adam_model = nn.ParameterList(theta), nn.ParameterList(adam)
        self._loss = torch.zeros((), device=place)
        self._adamw = torch.optim.AdamW(self._adam_model, fused=True)
        self.adamw()
        self._others_bytes = _tensor_bytes() if case.has_memory else 0

    def start(self, calls: int) -> None:
        """The first step is of a kind that is not timed, so it need not be compiled."""
        self._optimizer = ASDM2(self._model, self.config, exact_products=False, compile=False)
        self.ours()
        saved = self._optimizer.state_dict()
        shared = json.loads(saved["param_groups"][0]["asdm2"])
        shared["state"]["calls"] = calls
        saved["param_groups"][0]["asdm2"] = json.dumps(shared)
        compiled = self.case.interface == COMPILED
        self._optimizer = ASDM2(self._model, exact_products=False, compile=compiled)
        self._optimizer.load_state_dict(saved)

    def ours(self) -> None:
        grads = self.rotated(self._stored)[0]

        def closure() -> Tensor:
            _give(self._model, grads)
            return self._loss

        self._optimizer.step(closure)
        self.compile_seconds = self._optimizer.compile_seconds

    def adamw(self) -> None:
        _give(self._adam_model, self.rotated(self._stored)[0])
        self._adamw.step()

    def wait(self) -> None:
        if self.device == "gpu":
            torch.cuda.synchronize()

    def info(self) -> Info:
        assert self._optimizer.info is not None
        return self._optimizer.info

    def state_bytes(self) -> int:
        return _tensor_bytes() - self._others_bytes

    def scratch_bytes(self) -> int:
        if self.device == "gpu":
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            self.ours()
            return torch.cuda.max_memory_allocated() - before
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
            self.ours()
        raw: Any = profiler.profiler
        events = sorted(raw.kineto_results.events(), key=lambda event: event.start_ns())
        changes = (event.nbytes() for event in events if event.name() == "[memory]")
        return int(max(itertools.accumulate(changes, initial=0)))
