"""The core's hooks for the tensors of a packed leaf, in forms that work a chunk at a time."""

from functools import lru_cache
from typing import Any

import numpy as np

from ._tracing import Kind, Node, Traced, call, is_traced, note

Sizes = tuple[int, ...]


class _Segments:
    """How many entries of each tensor lie in a stretch of a leaf. It is cut like an array."""

    def __init__(self, sizes: Any) -> None:
        self._edges = np.cumsum([0, *sizes])
        self.shape = (int(self._edges[-1]),)
        self._present = np.flatnonzero(sizes)
        self._starts, self._counts = self._edges[self._present], np.diff(self._edges)
        self._cuts = [(int(i), slice(*self._edges[i : i + 2].tolist())) for i in self._present]
        self._chunks: dict[tuple[int, int], _Segments] = {}

    def __getitem__(self, rows: slice) -> "_Segments":
        if (ends := (rows.start, rows.stop)) not in self._chunks:
            self._chunks[ends] = _Segments(np.diff(self._edges.clip(*ends)))
        return self._chunks[ends]

    def sums(self, entries: Any) -> Any:
        sums = np.zeros(len(self._counts), entries.dtype)
        sums[self._present] = np.add.reduceat(entries, self._starts)
        return sums

    def fill(self, values: Any, out: Any) -> None:
        # `repeat` is slow for each entry, and a loop for each tensor.
        if len(out) < 200 * len(self._cuts):
            out[...] = values.repeat(self._counts)
        else:
            for i, cut in self._cuts:
                out[cut] = values[i]


_segments = lru_cache(maxsize=256)(_Segments)


def sum_each(xp: Any, leaf: Any, sizes: Sizes) -> Any:
    if not is_traced(leaf):
        return _segments(sizes).sums(leaf)
    operands = leaf.node, _segments(sizes), leaf.dtype.type(0)
    # A loop would cut a result that has a shape, so this one gets its shape afterwards.
    fold = Node(Kind.FOLD, (), leaf.dtype, "{out} = {out} + {1}.sums({0})", operands)
    return note(Kind.CALL, (len(sizes),), leaf.dtype, "{0}", Traced(leaf.tape, fold))


def repeat(xp: Any, values: Any, sizes: Sizes) -> Any:
    if not (is_traced(values) and any(sizes)):
        return call(np.repeat, values, sizes)
    # In a tuple, the values reach each chunk whole.
    template = "{1}.fill(*{0}, {out})"
    return note(Kind.MAP, (sum(sizes),), values.dtype, template, (values,), _segments(sizes))
