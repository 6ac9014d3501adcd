"""The bare core on NumPy, and the NumPy and CuPy adapters, beside an AdamW that works in place."""

import importlib
import itertools
import math
from typing import Any

import numpy as np

import asdm2core
from asdm2core import Info

from .cases import Update
from .updates import STORED, Bench, traced_peak

_RATE, _B1, _B2, _EPS, _DECAY = 1e-3, 0.9, 0.999, 1e-8, 0.01
_CHUNK = 2**15  # Entries whose temporaries stay in the processor's cache.


def numpy_adamw(g: Any, rate: Any, *arrays: Any) -> None:
    """Update θ, m and v in place, a chunk at a time."""
    flat = [x.reshape(-1) for x in (g, *arrays)]
    for start in range(0, g.size, _CHUNK):
        part, theta, m, v = (x[start : start + _CHUNK] for x in flat)
        m *= _B1
        m += (1 - _B1) * part
        v *= _B2
        v += (1 - _B2) * np.square(part)
        theta *= 1 - _RATE * _DECAY
        theta -= rate * m / (np.sqrt(v) + _EPS)


def _cupy_adamw(cupy: Any) -> Any:
    code = (
        f"m = {_B1}f * m + (1 - {_B1}f) * g; v = {_B2}f * v + (1 - {_B2}f) * g * g;"
        f"theta = {1 - _RATE * _DECAY}f * theta - rate * m / (sqrt(v) + {_EPS}f)"
    )
    return cupy.ElementwiseKernel("T g, T rate", "T theta, T m, T v", code, "adamw")


def _bytes(exported: dict[str, Any]) -> int:
    return sum(getattr(x, "nbytes", 0) for x in exported["state"].values())


class _ArrayBench(Bench):
    def __init__(self, case: Update, device: str) -> None:
        super().__init__(case, device)
        self._library = "cupy" if device == "gpu" else "numpy"
        self._xp = xp = importlib.import_module(self._library)
        self._theta, adam, *self._stored = (
            list(map(xp.asarray, self.draw(seed))) for seed in range(2 + STORED)
        )
        self._adam = [(x, xp.zeros_like(x), xp.zeros_like(x)) for x in adam]
        self._kernel = _cupy_adamw(xp) if device == "gpu" else numpy_adamw
        self._adam_steps = itertools.count(1)

    def _callables(self) -> dict[str, Any]:
        turns = itertools.cycle(self.rotated(self._stored))
        return {"grad": lambda point: next(turns), "hvp": lambda point, v: next(turns)}

    def adamw(self) -> None:
        t = next(self._adam_steps)
        rate = np.float32(_RATE * math.sqrt(1 - _B2**t) / (1 - _B1**t))
        for g, arrays in zip(self.rotated(self._stored)[0], self._adam, strict=True):
            self._kernel(g, rate, *arrays)

    def wait(self) -> None:
        if self.device == "gpu":
            self._xp.cuda.Device().synchronize()

    def scratch_bytes(self) -> int:
        if self.device == "gpu":
            # A new pool grows only when nothing that it holds is free.
            pool = self._xp.cuda.MemoryPool()
            with self._xp.cuda.using_allocator(pool.malloc):
                self.ours()
            return int(pool.total_bytes())
        return traced_peak(self.ours)


class CoreBench(_ArrayBench):
    """`asdm2core.step` with no adapter."""

    def start(self, calls: int) -> None:
        self._state = asdm2core.init(self._theta, self.config)
        self.ours()
        self._state = self._state._replace(calls=calls)

    def ours(self) -> None:
        self._theta, self._state, self._info = asdm2core.step(
            self._theta, self._state, self.config, **self._callables()
        )

    def info(self) -> Info:
        return self._info

    def state_bytes(self) -> int:
        return _bytes(asdm2core.export_state(self._state, self.config))


class AdapterBench(_ArrayBench):
    """`asdm2.numpy.ASDM2` or `asdm2.cupy.ASDM2`."""

    def start(self, calls: int) -> None:
        adapter = importlib.import_module(f"asdm2.{self._library}")
        self._optimizer = adapter.ASDM2(self._theta, self.config)
        self._theta = []
        self.ours()
        saved = self._optimizer.state_dict()
        saved["state"]["calls"] = calls
        self._optimizer.load_state_dict(saved)
        self._state_bytes = _bytes(saved)

    def ours(self) -> None:
        self._info: Info = self._optimizer.step(**self._callables())

    def info(self) -> Info:
        return self._info

    def state_bytes(self) -> int:
        return self._state_bytes
