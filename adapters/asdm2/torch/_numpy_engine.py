"""The core's arithmetic on NumPy views of a small CPU model's packed tensors.

A step has over a hundred operations on scalars. Each takes PyTorch microseconds, and NumPy a
fortieth of that.
"""

from types import ModuleType
from typing import Any

import array_api_compat.numpy
import numpy as np
import torch
from torch import Tensor

from asdm2core import Backend

from ._precision import full_precision
from ._weights import Weights

_CPU = torch.device("cpu")
_ARRAYS = (np.ndarray, np.generic)


def _where(condition: Any, a: Any, b: Any) -> Any:
    """A scalar condition is known here, so one side can be returned without a copy."""
    if type(condition) is np.bool_:
        chosen, other = (a, b) if condition else (b, a)
        kind = type(chosen)
        if kind is float or kind is int:
            if isinstance(other, np.floating):
                return type(other)(chosen)
        elif (
            type(other) is float and chosen.dtype.kind == "f"
            or type(other) is kind and (kind is not np.ndarray or _alike(chosen, other))
        ):  # fmt: skip
            return chosen
    return np.where(condition, a, b)[()]


def _alike(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and a.dtype == b.dtype)


def _astype(x: Any, dtype: Any) -> Any:
    return x.astype(dtype) if type(x) is np.ndarray else np.dtype(dtype).type(x)


def _sum(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    return np.add.reduce(x, axis, None, None, keepdims)


def _matmul(a: Any, b: Any) -> Any:
    """NumPy's BLAS has threads of its own, which would fight PyTorch's over the cores."""
    if torch.get_num_threads() == 1:
        return a @ b
    with full_precision(_CPU):
        return (torch.from_numpy(a) @ torch.from_numpy(b)).numpy()


def _namespace() -> ModuleType:
    """NumPy's Array API, with shortcuts past the wrappers that dominate on small arrays."""
    xp = ModuleType("numpy")
    vars(xp).update(vars(array_api_compat.numpy))
    vars(xp).update(
        where=_where,
        astype=_astype,
        sum=_sum,
        matmul=_matmul,
        reshape=lambda x, shape: x.reshape(shape),
        permute_dims=lambda x, axes: x.transpose(axes),
    )
    return xp


_XP = _namespace()


class NumpyEngine:
    """Has the methods of `TorchEngine`, for float32 and float64 parameters on the CPU."""

    compiler = None

    def __init__(self, weights: Weights) -> None:
        self.backend = Backend(xp=_XP, layout=weights.layout)

    def array(self, tensor: Any) -> Any:
        """A tensor as the core is to see it, sharing its memory. Anything else as it is."""
        if not isinstance(tensor, Tensor):
            return tensor
        return tensor.numpy() if tensor.dim() else tensor.numpy()[()]

    def tensor(self, array: Any) -> Any:
        """The inverse of `array`."""
        return torch.from_numpy(np.asarray(array)) if isinstance(array, _ARRAYS) else array

    def setting(self, name: str, values: list[Any], neutral: float, like: Any) -> list[Any]:
        return [float(value) for value in values]

    def equal(self, a: Any, b: Any) -> bool:
        return not np.count_nonzero(a != b)

    def averages_into(self, leaves: Any) -> bool:
        return False
