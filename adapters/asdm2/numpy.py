"""ASDM2 for NumPy arrays.

>>> import numpy as np
>>> opt = ASDM2({"w": np.zeros(3)})
>>> for _ in range(500):
...     info = opt.step(lambda p: {"w": p["w"] - 1})
>>> opt.params["w"].round(2)
array([1., 1., 1.])
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from asdm2core import Backend
from asdm2core._compat import Vector

from ._arrays import ArrayOptimizer
from ._fit import History
from ._replay import Namespace, Recorder, repeat, sum_each

__all__ = ["ASDM2", "History"]

_AUDITED_STEPS = 3


class ASDM2(ArrayOptimizer):
    __doc__ = ArrayOptimizer.__doc__

    _library = "numpy"
    _array_types = (np.ndarray, np.generic)  # arithmetic on 0-d arrays gives scalars
    _to_host = np.array
    _bucket_size = 2**20  # whitening a larger one falls out of the processor's cache

    @cached_property
    def _stepping_backend(self) -> Backend:
        recorder = Recorder()

        def replayed(function: Any, *args: Any) -> Any:
            return recorder.replay(function, *args)(*args)

        return Backend(
            xp=Namespace(),
            layout=self._buckets.layout,
            sum_each=sum_each,
            repeat=repeat,
            compile=lambda f: partial(replayed, f),
        )

    def _multiplier(self, value: Any) -> Any:
        """An array, unless it has no effect: each new number would need a new recording."""
        return value if value == 1 else np.asarray(value, self._state.gauge.unit.dtype)

    def _evaluated(self, function: Callable[..., Any], name: str, points: list[Vector]) -> Any:
        """A function that writes to its argument would move θ. The first steps try it on copies."""
        if self.steps >= _AUDITED_STEPS:
            return super()._evaluated(function, name, points)
        copies = [tuple(map(np.copy, point)) for point in points]
        result = super()._evaluated(function, name, copies)
        pairs = zip(chain(*points), chain(*copies), strict=True)
        if not all(np.array_equal(x, y, equal_nan=True) for x, y in pairs):
            raise ValueError(
                f"{name} changed its argument, which belongs to the optimizer. Work on a copy, or "
                "write w = w - x in place of w -= x."
            )
        return result

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "_stepping_backend"}
