"""ASDM2 for NumPy arrays.

>>> import numpy as np
>>> opt = ASDM2({"w": np.zeros(3)})
>>> for _ in range(500):
...     info = opt.step(lambda p: {"w": p["w"] - 1})
>>> opt.params["w"].round(2)
array([1., 1., 1.])
"""

from collections.abc import Callable
from itertools import accumulate, chain
from typing import Any

import numpy as np

from asdm2core._backend import cond_on_host
from asdm2core._compat import Vector

from ._arrays import ArrayOptimizer
from ._fit import History

__all__ = ["ASDM2", "History"]

_AUDITED_STEPS = 3


def _sum_each(_: Any, leaf: Any, sizes: tuple[int, ...]) -> Any:
    """`reduceat` gives an empty tensor the next one's first entry."""
    starts = list(accumulate(sizes[:-1], initial=0))
    if all(sizes):
        return np.add.reduceat(leaf, starts)
    return np.array([part.sum() for part in np.split(leaf, starts[1:])])


class ASDM2(ArrayOptimizer):
    __doc__ = ArrayOptimizer.__doc__

    _library = "numpy"
    _array_types = (np.ndarray, np.generic)  # arithmetic on 0-d arrays gives scalars
    _to_host = np.array
    _bucket_size = 2**16  # its temporaries stay in the processor's cache
    _hooks = {
        "xp": np,
        "cond": cond_on_host,
        "chunk": _bucket_size,
        "inner": np.dot,
        "sum_each": _sum_each,
        "repeat": lambda _, values, sizes: values.repeat(sizes),
        "constant": lambda _, numbers, on: np.array(numbers, on["dtype"]),
    }

    def _evaluated(self, function: Callable[..., Any], name: str, points: list[Vector]) -> Any:
        """What a function writes to its argument would be lost. The first steps look for that."""
        if self.steps >= _AUDITED_STEPS:
            return super()._evaluated(function, name, points)
        copies = [tuple(map(np.copy, point)) for point in points]
        result = function(*map(self._unpacked, copies))
        pairs = zip(chain(*points), chain(*copies), strict=True)
        if not all(np.array_equal(x, y, equal_nan=True) for x, y in pairs):
            raise ValueError(
                f"{name} changed its argument, which is only a copy of the parameters. To "
                "change those, assign to optimizer.iterate between steps."
            )
        return result
