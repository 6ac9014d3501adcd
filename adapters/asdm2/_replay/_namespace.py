"""NumPy's Array API, for arrays and for their stand-ins."""

from functools import partial
from typing import Any

import array_api_compat.numpy as standard
import numpy as np

from ._tracing import (
    COPY,
    Kind,
    Node,
    Traced,
    apply,
    call,
    chunkable,
    dtype_of,
    elementwise,
    is_traced,
    matmul,
    no_view,
    note,
    placeholder,
)


class Namespace:
    """A function that is not named here is recorded as a call on whole arrays."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(standard, name)
        if name.endswith("_like"):  # these read no values
            found = partial(_constant, found)
        elif isinstance(found, np.ufunc):
            found = partial(elementwise, found)
        elif callable(found) and not isinstance(found, type):
            found = partial(call, found)
        setattr(self, name, found)
        return found

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        """A scalar condition is known when the step runs, so it picks a side in Python."""
        if getattr(condition, "ndim", 0) or not is_traced(condition, a, b):
            return call(_where, condition, a, b)
        dtype = dtype_of(_where, condition, a, b)
        if shape := chunkable(a, b):
            template = "{out}[...] = {1} if {0} else {2}"
            return note(Kind.MAP, shape, dtype, template, condition, a, b)
        a, b = (x if hasattr(x, "dtype") else dtype.type(x) for x in (a, b))
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return call(_where, condition, a, b)
        return note(Kind.CALL, (), dtype, "{1} if {0} else {2}", condition, a, b)

    def astype(self, x: Any, dtype: Any) -> Any:
        if isinstance(x, Traced) and x.ndim:
            return note(Kind.MAP, x.shape, np.dtype(dtype), COPY, x)
        return call(np.dtype(dtype).type, x)

    def sum(self, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        if not _folds(x, axis, keepdims):
            return call(np.add.reduce, x, axis, None, None, keepdims)
        template, terms = "{out} += np.add.reduce({0}, None)", (x.node,)
        # OpenBLAS has threads for long products in float64, whose count would change the sum.
        if x.node.template.startswith("np.multiply") and (x.ndim, x.dtype) == (1, np.float32):
            factors = x.node.operands
            if all(getattr(y, "shape", ()) and y.dtype == x.dtype for y in factors):
                template, terms = "{out} += {0}.dot({1})", factors
        return _fold(x, template, *terms, x.dtype.type(0))

    def max(self, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        if not _folds(x, axis, keepdims):
            return call(np.maximum.reduce, x, axis, None, None, keepdims)
        template = "{out} = np.maximum.reduce({0}, None, initial={out})"
        return _fold(x, template, x.node, x.dtype.type(-np.inf))

    def matmul(self, a: Any, b: Any) -> Any:
        return matmul(a, b)

    def concat(self, arrays: Any, axis: int | None = 0) -> Any:
        return no_view(call(np.concatenate, arrays, axis))

    def reshape(self, x: Any, shape: Any) -> Any:
        return apply(np.reshape, "{0}.reshape({1})", x, shape)

    def permute_dims(self, x: Any, axes: Any) -> Any:
        return apply(np.transpose, "{0}.transpose({1})", x, axes)


def _constant(function: Any, like: Any, *args: Any, **options: Any) -> Any:
    return function(placeholder(like), *args, **options)[()]


def _where(condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, a, b)[()]


def _folds(x: Any, axis: Any, keepdims: bool) -> bool:
    whole = axis is None and not keepdims
    return whole and isinstance(x, Traced) and x.ndim > 0 and x.dtype.kind == "f"


def _fold(x: Traced, template: str, *operands: Any) -> Traced:
    return Traced(x.tape, Node(Kind.FOLD, (), x.dtype, template, operands))
