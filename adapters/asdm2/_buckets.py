"""The user's arrays, laid end to end in a few flat ones so that a step takes few operations."""

import math
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import Any

from asdm2core import Config, State, map_state, pack, pack_state, unpack, unpack_state
from asdm2core._blocks import runs_of
from asdm2core._compat import Array, Layout, Shape, Vector, array_namespace, device


class Buckets:
    """Arrays share a bucket if they agree in `keys`, until it holds `capacity` entries."""

    def __init__(self, shapes: Sequence[Shape], keys: Sequence[Any], capacity: int) -> None:
        self._shapes = shapes
        # Matrices of one shape are whitened as a stack, and all other arrays as one run.
        self._order = sorted(range(len(shapes)), key=lambda i: (keys[i], len(shapes[i]), shapes[i]))
        self._places = _inverse(self._order)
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
        return _reordered(state, config, [self._shapes[i] for i in self._order], self._places)

    def pack_state(self, state: State, config: Config, holds: Sequence[int]) -> State:
        """The inverse, for a state whose leaf j belongs to the user's array `holds[j]`."""
        places = _inverse(holds)
        shapes, order = [self._shapes[i] for i in holds], [places[i] for i in self._order]
        return pack_state(_reordered(state, config, shapes, order), config, self.layout)


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _reordered(state: State, config: Config, shapes: Sequence[Shape], order: list[int]) -> State:
    """Leaves `order[0]`, `order[1]` and so on of a state whose leaves have `shapes`."""
    runs = runs_of(tuple((shape,) for shape in shapes), config)
    edges = [0, *accumulate(len(run.factor_shapes()) for (run,) in runs)]
    xp = array_namespace(state.shares)
    shares = xp.take(state.shares, xp.asarray(order, device=device(state.shares)))
    return map_state(
        state._replace(shares=shares),
        lambda leaves: tuple(leaves[i] for i in order),
        lambda stacks: stacks and tuple(x for i in order for x in stacks[edges[i] : edges[i + 1]]),
    )
