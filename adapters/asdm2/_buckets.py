"""The user's arrays, laid end to end in a few flat ones so that a step takes few operations."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from asdm2core import Config, State, pack, pack_state, unpack, unpack_state
from asdm2core._compat import Array, Layout, Shape, Vector

from ._exchange import reordered


class Buckets:
    """Arrays share a bucket if they agree in `keys`, until it holds `capacity` entries."""

    def __init__(self, shapes: Sequence[Shape], keys: Sequence[Any], capacity: int) -> None:
        self._shapes = shapes
        # Matrices of one shape are whitened as a stack, and all other arrays as one run.
        self._order = sorted(range(len(shapes)), key=lambda i: (keys[i], len(shapes[i]), shapes[i]))
        self._places = sorted(range(len(shapes)), key=self._order.__getitem__)
        self._sorted = self._order == sorted(self._order)
        members: list[list[int]] = []
        for _, group in groupby(self._order, key=keys.__getitem__):
            room = -1
            for i in group:
                size = math.prod(shapes[i])
                if size > room:
                    members.append([])
                    room = capacity
                members[-1].append(i)
                room -= size
        self.layout: Layout = tuple(tuple(shapes[i] for i in bucket) for bucket in members)
        self.keys = [keys[bucket[0]] for bucket in members]

    def pack(self, arrays: Sequence[Array]) -> Vector:
        """Always a copy, so the caller may overwrite its arrays afterwards."""
        return pack(arrays if self._sorted else [arrays[i] for i in self._order], self.layout)

    def unpack(self, buckets: Sequence[Array]) -> Sequence[Array]:
        arrays = unpack(buckets, self.layout)
        return arrays if self._sorted else [arrays[i] for i in self._places]

    def unpack_state(self, state: State, config: Config) -> State:
        """The state with one leaf for each of the user's arrays, in their order."""
        state = unpack_state(state, config, self.layout)
        return reordered(state, config, [self._shapes[i] for i in self._order], self._places)

    def pack_state(self, state: State, config: Config) -> State:
        """The inverse."""
        return pack_state(reordered(state, config, self._shapes, self._order), config, self.layout)
