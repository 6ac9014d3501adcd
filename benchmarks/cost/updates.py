"""The optimizer alone: its time beside AdamW's, and its peak memory."""

import functools
import statistics
import time
import tracemalloc
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from asdm2core import Info

from ..harness import machine
from ..harness.store import Record
from . import gpu
from .cases import COMPILED, JAX, SETTINGS, TYPICAL, Update

STORED = 4  # Gradients to take turns with: a preset's step reads four different arrays.
_LATE = 10_012  # The schedule has settled, and the next call updates the covariances.
_PERIOD = 17
_SECONDS = 0.5
_FEWEST, _MOST = 5, 200
_MOST_COMPILED = 7  # Reaching another kind of step would only cost more compilation.


class Bench(ABC):
    """ASDM2 and AdamW in one framework, each with parameters of its own."""

    compile_seconds = 0.0

    def __init__(self, case: Update, device: str) -> None:
        self.case, self.device = case, device
        # One step of start-up, and not ten, leads to the same later steps.
        self.config = SETTINGS[case.setting]
        if self.config.tuner == "hypergradient":
            self.config = replace(self.config, t0=1)
        self._turn = 0

    def draw(self, seed: int) -> list[np.ndarray]:
        """Return random arrays. Repeating one block is much faster than drawing 1e8 numbers."""
        block = np.random.default_rng(seed).standard_normal(min(self.case.size, 1_000_003), "f")
        flat = np.resize(block, self.case.size)
        return list(flat.reshape(-1, *self.case.shapes[0]))

    def rotated(self, stored: list[Any]) -> list[Any]:
        """Return the stored gradients, starting one further on at each call."""
        self._turn = (self._turn + 1) % STORED
        return stored[self._turn :] + stored[: self._turn]

    @abstractmethod
    def start(self, calls: int) -> None:
        """Take the first step, and then set the count of calls."""

    @abstractmethod
    def ours(self) -> None: ...

    @abstractmethod
    def adamw(self) -> None: ...

    @abstractmethod
    def info(self) -> Info: ...

    @abstractmethod
    def state_bytes(self) -> int:
        """Return all that ASDM2 holds between steps, beyond one copy of the parameters."""

    @abstractmethod
    def scratch_bytes(self) -> int:
        """Take a step, and return the most that it allocated."""

    @abstractmethod
    def wait(self) -> None:
        """Return when the device has finished."""


def traced_peak(action: Callable[[], None]) -> int:
    """Return the most bytes that an action holds in NumPy and Python."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _scratch(bench: Bench) -> int:
    """Return the most of any step in a period of the schedule, leaving out those that compile."""
    if bench.case.interface == COMPILED:
        for _ in range(_FEWEST):  # Compiling is much slower under a profiler.
            bench.ours()
    used = []
    while len(used) < (1 if bench.config.tuner == "hypergradient" else _PERIOD):
        compiling, now = bench.compile_seconds, bench.scratch_bytes()
        used += [now] * (bench.compile_seconds == compiling)
    return max(used)


@functools.cache
def _clock(device: str) -> Callable[[], float]:
    """Return the usual clock, unless it ticks too slowly for one step, as in some sandboxes."""
    clock = machine.clock(device)
    return clock if len({clock() for _ in range(1000)}) > 100 else time.perf_counter


def _seconds(bench: Bench, action: Callable[[], None]) -> float:
    clock = _clock(bench.device)
    start = clock()
    action()
    bench.wait()
    return clock() - start


def _times(bench: Bench) -> dict[str, float]:
    """Return medians, taken in turns so that both meet the same load on the machine."""
    actions = {"ours": bench.ours, "adamw": bench.adamw}
    for action in actions.values():
        _seconds(bench, action)
    rounds: list[dict[str, float]] = []
    most = _MOST_COMPILED if bench.case.interface == COMPILED else _MOST
    with gpu.turn(bench.device):
        end = time.perf_counter() + _SECONDS
        while len(rounds) < _FEWEST or (len(rounds) < most and time.perf_counter() < end):
            times = {name: _seconds(bench, action) for name, action in actions.items()}
            if bench.info().skipped:
                raise RuntimeError("A step was skipped, so its time is not that of a real one.")
            rounds.append(times)
    return {name: statistics.median(times[name] for times in rounds) for name in actions}


def _bench(case: Update, device: str) -> Bench:
    if case.interface == JAX:
        from .jax_updates import JaxBench

        return JaxBench(case, device)
    if case.interface.startswith("torch"):
        from .torch_updates import TorchBench

        return TorchBench(case, device)
    from .array_updates import AdapterBench, CoreBench

    return (CoreBench if case.interface == "core" else AdapterBench)(case, device)


def measure(case: Update, device: str, *, profile: bool = True) -> Record:
    """Return seconds a step, memory in bytes and, on a GPU, what a step asks of the device."""
    bench = _bench(case, device)
    bench.start(_LATE if case.has_memory else _LATE + 1)
    record: Record = {}
    if case.has_memory:
        record |= {"scratch": _scratch(bench), "state": bench.state_bytes()}
    record |= _times(bench)
    if device == "gpu" and profile and case.size == TYPICAL:
        with gpu.turn(device):
            record |= gpu.activity(bench.ours, bench.wait)
    return record | {"compile": bench.compile_seconds}
