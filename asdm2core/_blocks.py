"""Which rows and columns of which tensors are whitened together. This depends on shapes alone."""

import math
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from ._compat import Layout, Shape
from ._config import Config

# A side this much longer than the other would need factors far larger than the matrix.
MOST_MEMORY = 2


class Run(NamedTuple):
    """Tensors of one shape that lie end to end in a leaf, and are treated as a stack."""

    start: int
    stop: int
    tensors: int
    rows: int
    columns: int
    row_block: int  # 0 where the side is not whitened
    column_block: int

    def padded(self) -> tuple[int, int]:
        """Rows and columns, rounded up to whole blocks."""
        rows, columns = self.row_block or 1, self.column_block or 1
        return rows * math.ceil(self.rows / rows), columns * math.ceil(self.columns / columns)

    def factor_shapes(self) -> tuple[Shape, ...]:
        sides = (self.rows, self.row_block), (self.columns, self.column_block)
        return tuple((self.tensors * math.ceil(side / b), b, b) for side, b in sides if b)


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


def as_matrix(shape: Shape) -> tuple[int, int]:
    """Rows and columns. A vector is one row.

    The squarest split of the axes parts a kernel's outputs from the rest, whether a framework
    stores them first or last.
    """
    splits = [(math.prod(shape[:i]), math.prod(shape[i:])) for i in range(1, len(shape))]
    return max(splits, key=min, default=(1, math.prod(shape)))


def is_table(shape: Shape) -> bool:
    """A table of words gains nothing from whitening, and few of its rows have a gradient."""
    sides = as_matrix(shape)
    return len(shape) > 1 and max(sides) >= 1000 and max(sides) > 16 * min(sides)


def _cut(shape: Shape, block: int) -> tuple[int, int, int, int]:
    """Rows, columns and their blocks, or zeros for a tensor that is not whitened."""
    rows, columns = as_matrix(shape)
    if len(shape) < 2 or is_table(shape) or not math.prod(shape):
        return 0, 0, 0, 0
    blocks = _block(rows, columns, block), _block(columns, rows, block)
    return (rows, columns, *blocks) if any(blocks) else (0, 0, 0, 0)


def _block(side: int, other: int, widest: int) -> int:
    """The width of a side's equal blocks, or 0. Where none fits it, the last is padded."""
    widest = min(widest, max(MOST_MEMORY * other, 32), side)
    fitting = (b for b in range(widest, (widest - 1) // 2, -1) if side % b == 0)
    block = next(fitting, math.ceil(side / math.ceil(side / widest)))
    return block if block > 1 else 0
