"""Which rows and columns of which tensors are whitened together. This depends on shapes alone."""

import math
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from ._compat import Layout, Shape
from ._config import Config

# A side of more blocks than this is left to the diagonal, which bounds the cost of a refresh.
MOST_BLOCKS = 64
# A side this much longer than the other would need factors far larger than the matrix.
MOST_MEMORY = 2
SMALLEST_BLOCK = 8


class Run(NamedTuple):
    """Tensors of one shape that lie end to end in a leaf, and are treated as a stack."""

    start: int
    stop: int
    tensors: int
    rows: int
    columns: int
    row_block: int  # 0 where the side is not whitened
    column_block: int

    def factor_shapes(self) -> tuple[Shape, ...]:
        sides = (self.rows, self.row_block), (self.columns, self.column_block)
        return tuple((self.tensors * side // b, b, b) for side, b in sides if b)


Runs = tuple[tuple[Run, ...], ...]


def runs_of(layout: Layout, config: Config) -> Runs:
    """The runs of each leaf; none at all unless the normalizer is the matrix one."""
    return _runs(layout, config.block) if config.normalizer == "matrix" else ()


@lru_cache(maxsize=64)
def _runs(layout: Layout, block: int) -> Runs:
    return tuple(_leaf_runs(shapes, block) for shapes in layout)


def _leaf_runs(shapes: tuple[Shape, ...], block: int) -> tuple[Run, ...]:
    runs: list[Run] = []
    start = 0
    for cut, group in groupby(shapes, key=lambda shape: _cut(shape, block)):
        sizes = [math.prod(shape) for shape in group]
        runs.append(Run(start, start + sum(sizes), len(sizes), *cut))
        start += sum(sizes)
    return tuple(runs)


def _cut(shape: Shape, block: int) -> tuple[int, int, int, int]:
    """Rows, columns and their blocks, or zeros for a tensor that is not whitened.

    The squarest split of the axes parts a kernel's outputs from the rest, whether a framework
    stores them first or last.
    """
    splits = [(math.prod(shape[:i]), math.prod(shape[i:])) for i in range(1, len(shape))]
    rows, columns = max(splits, key=min, default=(0, 0))
    if min(rows, columns) < 1:
        return 0, 0, 0, 0
    blocks = _block(rows, columns, block), _block(columns, rows, block)
    return (rows, columns, *blocks) if any(blocks) else (0, 0, 0, 0)


def _block(side: int, other: int, widest: int) -> int:
    """The widest equal blocks that divide a side, or 0."""
    if side >= 1000 and side > 16 * other:
        return 0  # a vocabulary: neighbouring words have nothing in common
    widest = min(widest, max(MOST_MEMORY * other, 32))
    block = max(b for b in range(1, widest + 1) if side % b == 0)
    usable = block > 1 if block == side else block >= min(SMALLEST_BLOCK, widest) > 1
    return block if usable and side <= MOST_BLOCKS * block else 0
