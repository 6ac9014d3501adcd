"""ASDM2 for NumPy arrays.

>>> import numpy as np
>>> opt = ASDM2({"w": np.zeros(3)})
>>> for _ in range(500):
...     info = opt.step(lambda p: {"w": p["w"] - 1})
>>> opt.params["w"].round(2)
array([1., 1., 1.])
"""

import numpy as np

from ._arrays import ArrayOptimizer
from ._fit import History

__all__ = ["ASDM2", "History"]


class ASDM2(ArrayOptimizer):
    __doc__ = ArrayOptimizer.__doc__

    _library = "numpy"
    _array_types = (np.ndarray, np.generic)  # arithmetic on 0-d arrays gives scalars
    _to_host = np.array
    _bucket_size = 2**17  # larger temporaries fall out of the processor's cache
