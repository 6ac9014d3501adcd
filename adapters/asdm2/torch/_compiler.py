"""Handing the core's arithmetic to `torch.compile`, once a run is long enough to repay the wait."""

import logging
import math
import time
import warnings
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import torch

from asdm2core._schedule import Plan

log = logging.getLogger("asdm2")

# For each device: the parameters times steps after which a run has lost about as much time as
# compiling takes, and the parameters that cost as much as a step's calls. No clock has a say, since
# compiled steps round differently, and a run must repeat and resume bit for bit.
WORK = {"cpu": (1e10, 2e5), "cuda": (1e11, 1e7)}
SHORTEST_RUN = 150  # steps that nearly every run has yet to take
PRESET_GAIN = 10  # a step of the paper's tuner gains this many times more

_OPTIONS: dict[str, Any] = {
    # Casting down and up again is how the core finds what rounding takes.
    "emulate_precision_casts": True,
    # Padding and reductions are otherwise chosen by timing.
    "shape_padding": False,
    "deterministic": True,
}


class Compiler:
    """The core's `compile` hook. Where no compiler works, it runs the functions as they are.

    Args:
        wanted: Whether to compile always or never. None leaves it to `is_due`.
    """

    def __init__(self, wanted: bool | None) -> None:
        self.wanted, self.seconds, self.works = wanted, 0.0, True
        self._compiled: dict[Any, Callable[..., Any]] = {}

    def is_due(self, steps: int, size: int, device: torch.device, preset: bool) -> bool:
        work, calls = WORK.get(device.type, (math.inf, 0))
        repaid = (steps + SHORTEST_RUN) * (size + calls) * (PRESET_GAIN if preset else 1) >= work
        return self.works and (repaid if self.wanted is None else self.wanted)

    def hook(self, *, dynamic: bool) -> Callable[[Any], Any]:
        """With `dynamic`, one program serves tensors of all sizes."""
        return lambda function: partial(self._call, function, dynamic)

    def _call(self, function: Any, dynamic: bool, *args: Any) -> Any:
        try:
            if self.works:
                return self._compiled_call(function, dynamic, args)
        except torch.OutOfMemoryError:
            raise
        # Nothing has run yet, and a missing toolchain shows as errors of many types.
        except Exception as error:
            self.works = False
            message = f"ASDM2 could not compile its arithmetic, and goes on more slowly: {error}"
            if self.wanted:
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            log.info(message)
        return function(*args)

    def _compiled_call(self, function: Any, dynamic: bool, args: tuple[Any, ...]) -> Any:
        kind = function, *(x for x in args if isinstance(x, Plan))
        if kind in self._compiled:
            return self._compiled[kind](*args)
        # PyTorch limits the programs of one code object, which all optimizers would share.
        own = FunctionType(function.__code__.replace(), function.__globals__)
        start = time.monotonic()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about PyTorch's internals, and advice to use TF32
                compiled = torch.compile(own, fullgraph=True, dynamic=dynamic, options=_OPTIONS)
                self._compiled[kind] = compiled
                return compiled(*args)
        finally:
            self.seconds += time.monotonic() - start

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": {}}
