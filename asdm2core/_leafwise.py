"""Applying an elementwise function to each leaf, with factors and sums for each tensor in it."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from ._backend import Backend
from ._compat import Array, Shape, Vector
from ._segments import sizes_in

type Dots = Callable[[Backend, Sequence[tuple[Array, Array]]], Vector]
"""The inner product of each pair, for each tensor. None stands for ones."""
type Kernel = Callable[[Vector, Vector, Any, Dots, Backend], tuple[Vector, Vector]]
"""`kernel(arrays, factors, common, dots, backend)` gives new values of its first arrays, and sums.

With `Backend.in_place` it writes those values over the old ones.
"""


def each_leaf(
    kernel: Kernel,
    leaves: Iterable[Vector],
    factors: Vector,
    common: Any,
    backend: Backend,
    *,
    rare: bool = False,
) -> tuple[tuple[Vector, ...], Vector]:
    """The new vectors, and the sums with an entry for each tensor.

    Args:
        kernel: What to apply.
        leaves: For each leaf, arrays of its shape or None. The first is an array.
        factors: Arrays with an entry for each tensor, which reach the kernel ready to broadcast.
        common: Goes to the kernel as it is.
        backend: An adapter's hooks.
        rare: Whether the kernel runs too seldom to be worth compiling.
    """
    compiled = kernel if rare else backend.compile(kernel)
    xp, start, results = backend.xp, 0, []
    alone = any(len(shapes) == 1 for shapes in backend.layout)
    table = xp.stack(list(factors), axis=1) if factors and alone else None
    for arrays, shapes in zip(leaves, backend.layout, strict=True):
        if len(shapes) == 1:
            own = xp.unstack(backend.entry(table, start)) if factors else ()
            new, sums = _one_tensor(compiled, arrays, own, common, backend)
            results.append((new, tuple(xp.reshape(x, (1,)) for x in sums)))
        else:
            rows = slice(start, start + len(shapes))
            own = tuple(x[rows] for x in factors) if backend.layout[1:] else factors
            results.append(_packed(kernel, arrays, own, common, shapes, backend))
        start += len(shapes)
    vectors, columns = (zip(*part, strict=True) for part in zip(*results, strict=True))
    return tuple(vectors), tuple(
        backend.sum_across(xp.concat(list(x)) if x[1:] else x[0]) for x in columns
    )


def _one_tensor(
    kernel: Kernel, arrays: Vector, factors: Vector, common: Any, backend: Backend
) -> tuple[Vector, Vector]:
    size, chunk = math.prod(arrays[0].shape), backend.chunk
    if not chunk or size <= chunk:
        return kernel(arrays, factors, common, _whole_dots, backend)
    parts = []
    for start in range(0, size, chunk):
        cut = tuple(x if x is None else x[start : start + chunk] for x in arrays)
        new, sums = kernel(cut, factors, common, _whole_dots, backend)
        parts.append(sums)
    xp = backend.xp
    return arrays[: len(new)], tuple(xp.sum(xp.stack(x)) for x in zip(*parts, strict=True))


def _packed(
    kernel: Kernel,
    arrays: Vector,
    factors: Vector,
    common: Any,
    shapes: tuple[Shape, ...],
    backend: Backend,
) -> tuple[Vector, Vector]:
    xp, sizes = backend.xp, sizes_in(arrays[0], shapes)
    if len(set(sizes)) > 1:
        spread = tuple(backend.repeat(xp, x, sizes) for x in factors)
        return kernel(arrays, spread, common, partial(_segment_dots, sizes=sizes), backend)

    def reshaped(vector: Vector, *shape: int) -> Vector:
        return tuple(x if x is None else xp.reshape(x, shape) for x in vector)

    rows, columns = reshaped(arrays, len(sizes), sizes[0]), reshaped(factors, len(sizes), 1)
    new, sums = kernel(rows, columns, common, _row_dots, backend)
    return reshaped(new, sum(sizes)), sums


def _whole_dots(backend: Backend, pairs: Sequence[tuple[Array, Array]]) -> Vector:
    if backend.inner:
        return tuple(backend.xp.sum(a) if b is None else backend.inner(a, b) for a, b in pairs)
    return backend.sum_all(_products(pairs))


def _row_dots(backend: Backend, pairs: Sequence[tuple[Array, Array]]) -> Vector:
    return tuple(backend.xp.sum(x, axis=1) for x in _products(pairs))


def _segment_dots(
    backend: Backend, pairs: Sequence[tuple[Array, Array]], sizes: tuple[int, ...]
) -> Vector:
    return tuple(backend.sum_each(backend.xp, x, sizes) for x in _products(pairs))


def _products(pairs: Sequence[tuple[Array, Array]]) -> Iterable[Array]:
    return (a if b is None else a * b for a, b in pairs)
