"""The core's arithmetic on NumPy arrays, recorded in milliseconds and replayed as plain Python.

The core never branches on an array's value, so one trace serves for all later steps of its kind.
The replay spares a small model the core's calls and tuples. It takes a large one through all of a
step's elementwise operations a chunk at a time, so that their temporaries stay in the cache.
"""

from ._namespace import Namespace
from ._recorder import Recorder
from ._segments import repeat, sum_each
from ._tracing import matmul

__all__ = ["Namespace", "Recorder", "matmul", "repeat", "sum_each"]
