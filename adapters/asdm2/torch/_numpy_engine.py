"""The core's arithmetic on NumPy views of a CPU model's packed tensors.

A step has over a hundred operations on scalars. Each takes PyTorch microseconds, and NumPy a
small fraction of one. On a large model, PyTorch would store each temporary whole.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from asdm2core import Backend, State

from .._replay import Namespace, Recorder, matmul, repeat, sum_each
from ._engine import Engine
from ._overwriting import Storage
from ._precision import full_precision
from ._programs import Stopwatch
from ._weights import Weights

LARGEST_UNTHREADED_PRODUCT = 64**3  # in OpenBLAS


class _Namespace(Namespace):
    def matmul(self, a: Any, b: Any) -> Any:
        small = a.shape[-2] * a.shape[-1] * b.shape[-1] <= LARGEST_UNTHREADED_PRODUCT
        return matmul(a, b, np.matmul if small else _matmul)


def _matmul(a: Any, b: Any) -> Any:
    """NumPy's BLAS has threads of its own, which would fight PyTorch's over the cores."""
    if torch.get_num_threads() == 1:
        return a @ b
    with full_precision(torch.device("cpu")):
        return (torch.from_numpy(a) @ torch.from_numpy(b)).numpy()


_STORAGE = Storage(
    writable=lambda x: getattr(x, "ndim", 0),  # a NumPy scalar is not
    copy=_Namespace().positive,
    write=lambda target, source: operator.setitem(target, ..., source),
)


class NumpyEngine(Engine):
    """For float32 and float64 parameters on the CPU."""

    def __init__(self, weights: Weights, compiling: Stopwatch) -> None:
        super().__init__(None)
        self._recorder = Recorder(compiling)
        self.backend = Backend(
            xp=_Namespace(),
            layout=weights.layout,
            sum_each=sum_each,
            repeat=repeat,
            compile=self.compile_hook(),
        )

    def array(self, tensor: Any) -> Any:
        if not isinstance(tensor, Tensor):
            return tensor
        return tensor.numpy() if tensor.dim() else tensor.numpy()[()]

    def tensor(self, array: Any) -> Any:
        is_array = isinstance(array, np.ndarray | np.generic)
        return torch.from_numpy(np.asarray(array)) if is_array else array

    def view(self, tensor: Tensor) -> Any:
        return tensor.numpy()

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        moves = function.__name__ == "advance"
        if moves:
            function, args = _STORAGE.overwriting, (function, self.average, *args)
        replay = self._recorder.replay(function, *args)
        if moves:
            before, after = args[:3], args[4:]

            @np.errstate(all="ignore")
            def again(state: State) -> Any:
                return replay(*before, state, *after)[1:]

            self.again = again
        return replay(*args)
