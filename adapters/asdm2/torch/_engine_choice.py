"""Choosing where the core's arithmetic runs.

Engines round differently. The choice therefore depends only on the model and the count of steps,
never on a clock, so that a run repeats and resumes bit for bit.
"""

import math
from importlib.util import find_spec

import torch

from ._engine import Engine
from ._programs import Compiler
from ._torch_engine import TorchEngine
from ._weights import Weights

# Above this, PyTorch's threads outweigh NumPy's cheap scalars.
LARGEST_FOR_NUMPY = 2**20
# Parameters times steps, after which compiling is likely to repay the wait.
WORK_BEFORE_COMPILING = 2e8
# A GPU waits for launches whatever the size.
MOST_EAGER_GPU_STEPS = 200


def first_compiled_step(weights: Weights, compile: bool | None) -> float:
    """How many steps come before the arithmetic is compiled."""
    if compile is not None:
        return 0 if compile else math.inf
    steps = WORK_BEFORE_COMPILING // weights.size
    return {"cpu": steps, "cuda": min(steps, MOST_EAGER_GPU_STEPS)}.get(
        weights.device.type, math.inf
    )


def engine_for(weights: Weights, compiler: Compiler | None) -> Engine:
    suits_numpy = (
        weights.device.type == "cpu"
        and not weights.shards
        and weights.size <= LARGEST_FOR_NUMPY
        and {p.dtype for p in weights.params} <= {torch.float32, torch.float64}
    )
    if compiler is None and suits_numpy and find_spec("numpy"):
        from ._numpy_engine import NumpyEngine

        return NumpyEngine(weights)
    return TorchEngine(weights, compiler)
