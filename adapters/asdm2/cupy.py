"""ASDM2 for CuPy arrays, with the interface of `asdm2.numpy`. Steps do not wait for the GPU."""

import cupy

from ._arrays import ArrayOptimizer
from ._fit import History

__all__ = ["ASDM2", "History"]


class ASDM2(ArrayOptimizer):
    __doc__ = ArrayOptimizer.__doc__

    _library = "cupy"
    _array_types = (cupy.ndarray,)
    _to_host = cupy.asnumpy
    _bucket_size = 2**26  # each bucket costs its own kernel launches
