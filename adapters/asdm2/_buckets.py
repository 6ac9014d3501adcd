"""The user's arrays, laid end to end in a few flat ones so that a step takes few operations."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from asdm2core import Config, State, pack, pack_state, unpack, unpack_state
from asdm2core._compat import Array, Layout, Shape, Vector

from ._exchange import reordered


def members_of(shapes: Sequence[Shape], keys: Sequence[Any], capacity: int) -> list[list[int]]:
    """Arrays share a bucket if they agree in `keys`, until it holds `capacity` entries."""
    # Matrices of one shape are whitened as a stack, and all other arrays as one run.
    order = sorted(range(len(shapes)), key=lambda i: (keys[i], len(shapes[i]), shapes[i]))
    members: list[list[int]] = []
    for _, group in groupby(order, key=keys.__getitem__):
        room = -1
        for i in group:
            size = math.prod(shapes[i])
            if size > room:
                members.append([])
                room = capacity
            members[-1].append(i)
            room -= size
    return members


class Buckets:
    """Copying arrays into the buckets of `members_of`, and out of them."""

    def __init__(self, shapes: Sequence[Shape], keys: Sequence[Any], capacity: int) -> None:
        members, self._shapes = members_of(shapes, keys, capacity), shapes
        self._order = [i for bucket in members for i in bucket]
        self._places = sorted(range(len(shapes)), key=self._order.__getitem__)
        self._sorted = self._order == sorted(self._order)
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
