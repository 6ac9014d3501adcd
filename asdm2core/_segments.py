"""Between flat leaves and one number for each of the tensors that lie end to end in them."""

import math
from functools import lru_cache
from itertools import groupby
from typing import Any

from ._compat import Array, Namespace, Shape

Sizes = tuple[int, ...]


def sizes_in(leaf: Array, shapes: tuple[Shape, ...]) -> Sizes:
    """How many entries of each tensor a leaf holds. A shard holds as many of one as of another."""
    sizes, held = tuple(map(math.prod, shapes)), math.prod(leaf.shape)
    if held == sum(sizes):
        return sizes
    if len(set(sizes)) > 1 or held % len(sizes):
        raise ValueError(
            f"A leaf has {held} entries, but its layout has tensors of sizes {sizes}. If it is a "
            "shard, give it only tensors of one shape, all cut alike."
        )
    return (held // len(sizes),) * len(sizes)


def sum_each(xp: Namespace, leaf: Array, sizes: Sizes) -> Array:
    """The sum over each tensor."""
    sums, start = [], 0
    for count, size in stacks(sizes):
        stop = start + count * size
        sums.append(xp.sum(xp.reshape(leaf[start:stop], (count, size)), axis=1))
        start = stop
    return xp.concat(sums)


def repeat(xp: Namespace, values: Array, sizes: Sizes) -> Array:
    """Each tensor's value, for each of its entries. `xp.repeat` may wait for the device."""
    parts, start = [], 0
    for count, size in stacks(sizes):
        column = xp.reshape(values[start : start + count], (count, 1))
        parts.append(xp.broadcast_to(column, (count, size)))
        start += count
    return xp.concat(parts, axis=None)


@lru_cache(maxsize=256)
def stacks(items: tuple[Any, ...]) -> tuple[tuple[int, Any], ...]:
    """The count and the size, or shape, of each group of equal neighbours."""
    return tuple((len(list(group)), item) for item, group in groupby(items))
