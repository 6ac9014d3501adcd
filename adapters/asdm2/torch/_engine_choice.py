"""Choosing where the core's arithmetic runs.

Engines round differently. The choice therefore depends only on the model and the count of steps,
never on a clock, so that a run repeats and resumes bit for bit.
"""

import math
import sys

from asdm2core import Config

from ._engine import Engine
from ._programs import Compiler, Stopwatch
from ._torch_engine import TorchEngine
from ._weights import Weights

# Parameters times steps, after which a run has lost about as much time for want of compiling as
# compiling takes. However long it then goes on, it loses at most twice what foresight would.
WORK_BEFORE_COMPILING = {"numpy": 2e10, "cpu": 2e9, "cuda": 2e11}
PRESET_GAIN = 10  # a step of the paper's tuner gains this many times more from compiling


def first_compiled_step(weights: Weights, config: Config, compile: bool | None) -> float:
    """How many steps come before the arithmetic is compiled."""
    if compile is not None:
        return 0 if compile else math.inf
    kind = "numpy" if _suits_numpy(weights) else weights.device.type
    gain = PRESET_GAIN if config.tuner == "hypergradient" else 1
    return WORK_BEFORE_COMPILING.get(kind, math.inf) / (gain * weights.size)


def engine_for(weights: Weights, compiler: Compiler | None, compiling: Stopwatch) -> Engine:
    if compiler is None and _suits_numpy(weights):
        from ._numpy_engine import NumpyEngine

        return NumpyEngine(weights, compiling)
    return TorchEngine(weights, compiler)


def _suits_numpy(weights: Weights) -> bool:
    return (
        weights.device.type == "cpu"
        and not (weights.shards or weights.narrow)
        and "numpy" in sys.modules  # PyTorch imports it if it is installed
    )
