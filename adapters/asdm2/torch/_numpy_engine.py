"""The core's arithmetic on NumPy views of a small CPU model's packed tensors.

A step has over a hundred operations on scalars. Each takes PyTorch microseconds, and NumPy a
small fraction of one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import array_api_compat.numpy as standard
import numpy as np
import torch
from torch import Tensor

from asdm2core import Backend, State, averaged

from ._engine import Engine, key_of
from ._flat import Flat
from ._precision import full_precision
from ._programs import Stopwatch
from ._recording import Traced, apply, record, value_of
from ._weights import Weights

LARGEST_UNTHREADED_PRODUCT = 64**3  # in OpenBLAS


class _Namespace:
    """NumPy's Array API, for arrays and for the recorder's stand-ins."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(standard, name)
        if name.endswith("_like"):  # these read no values
            found = partial(_constant, found)
        elif callable(found) and not isinstance(found, type):
            found = partial(_call, found)
        setattr(self, name, found)
        return found

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        """A scalar condition is known when the step runs, so one side serves without a copy."""
        if getattr(condition, "ndim", 0) or not isinstance(condition, Traced | np.bool_):
            return _call(_where, condition, a, b)
        like = _where(*map(value_of, (condition, a, b)))
        a, b = (x if hasattr(x, "dtype") or like.ndim else like.dtype.type(x) for x in (a, b))
        first, second = (
            field if _form(x) == _form(like) else "{3}({0}, {1}, {2})"
            for field, x in (("{1}", a), ("{2}", b))
        )
        template = f"{first} if {{0}} else {second}"
        return apply(lambda *_: like, (condition, a, b, _where), template)

    def astype(self, x: Any, dtype: Any) -> Any:
        return _call(np.ndarray.astype, x, dtype) if x.ndim else _call(np.dtype(dtype).type, x)

    def sum(self, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        return _call(np.add.reduce, x, axis, None, None, keepdims, fresh=True)

    def matmul(self, a: Any, b: Any) -> Any:
        small = a.shape[-2] * a.shape[-1] * b.shape[-1] <= LARGEST_UNTHREADED_PRODUCT
        return a @ b if small else _call(_matmul, a, b, fresh=True)

    def concat(self, arrays: Any, axis: int | None = 0) -> Any:
        return _call(np.concatenate, tuple(arrays), axis, fresh=True)

    def reshape(self, x: Any, shape: Any) -> Any:
        return apply(np.reshape, (x, shape), "{0}.reshape({1})")

    def permute_dims(self, x: Any, axes: Any) -> Any:
        return apply(np.transpose, (x, axes), "{0}.transpose({1})")


def _call(function: Any, *args: Any, fresh: bool = False, **options: Any) -> Any:
    ufunc = function if isinstance(function, np.ufunc) and not options else None
    if options:
        function = partial(function, **options)
    args = tuple(tuple(x) if isinstance(x, list) else x for x in args)
    fields = ", ".join(f"{{{i}}}" for i in range(len(args)))
    if ufunc:
        return apply(ufunc, args, f"np.{ufunc.__name__}({fields})", ufunc)
    template = f"{{{len(args)}}}({fields})"
    return apply(lambda *x: function(*x[:-1]), (*args, function), template, None, fresh)


def _constant(function: Any, like: Any, *args: Any, **options: Any) -> Any:
    return function(value_of(like), *args, **options)[()]


def _where(condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, a, b)[()]


def _form(x: Any) -> Any:
    return getattr(x, "shape", None), getattr(x, "dtype", None)


def _matmul(a: Any, b: Any) -> Any:
    """NumPy's BLAS has threads of its own, which would fight PyTorch's over the cores."""
    if torch.get_num_threads() == 1:
        return a @ b
    with full_precision(torch.device("cpu")):
        return (torch.from_numpy(a) @ torch.from_numpy(b)).numpy()


class NumpyEngine(Engine):
    """For float32 and float64 parameters on the CPU."""

    def __init__(self, weights: Weights, compiling: Stopwatch) -> None:
        super().__init__(None)
        self._compiling = compiling
        self.backend = Backend(
            xp=_Namespace(), layout=weights.layout, compile=lambda f: partial(self._call, f)
        )
        self._recordings: dict[Any, Callable[..., Any]] = {}

    def array(self, tensor: Any) -> Any:
        if not isinstance(tensor, Tensor):
            return tensor
        return tensor.numpy() if tensor.dim() else tensor.numpy()[()]

    def tensor(self, array: Any) -> Any:
        is_array = isinstance(array, np.ndarray | np.generic)
        return torch.from_numpy(np.asarray(array)) if is_array else array

    def view(self, tensor: Tensor) -> Any:
        return tensor.numpy()

    def changed(self, held: Flat, tensors: list[Tensor], scratch: Flat) -> bool:
        """One packed comparison costs less than a small one for each tensor."""
        pairs = zip(held.leaves, scratch.read(tensors).leaves, strict=True)
        return any(np.count_nonzero(a.numpy() != b.numpy()) for a, b in pairs)

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        moves = function.__name__ == "advance"
        if moves:
            function, args = _overwriting, (function, self.average, *args)
        key = key_of(function, args, (np.ndarray, np.generic))
        if (replay := self._recordings.get(key)) is None:
            with self._compiling:
                replay = self._recordings[key] = record(function, args)
        if moves:
            before, after = args[:3], args[4:]

            @np.errstate(all="ignore")
            def again(state: State) -> Any:
                return replay(*before, state, *after)[1:]

            self.again = again
        return replay(*args)


def _overwriting(advance: Callable[..., Any], average: Any, theta: Any, *rest: Any) -> Any:
    """θ and θ̄ must go into the tensors' memory. The state need not."""
    new_theta, state, info = advance(theta, *rest)
    sources = *new_theta, *(averaged(new_theta, state, backend=rest[-1]) if average else ())
    for target, source in zip((*theta, *average), sources, strict=True):
        target[...] = source
    return theta, state, info
