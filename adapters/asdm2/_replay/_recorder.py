"""The recordings of one run."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from .._tuples import key_of, mapped
from ._source import Writer
from ._tracing import Kind, Node, Tape, Traced, node_of

_ARRAYS = np.ndarray, np.generic
_LARGEST_BLOCK = 31 * 2**20  # bytes; glibc does not count blocks above 32 MB


class Recorder:
    """Records each function once for each form of its arguments, inside `recording`."""

    def __init__(self, recording: AbstractContextManager[Any] | None = None) -> None:
        self._recording = recording or nullcontext()
        self._replays: dict[Any, Callable[..., Any]] = {}
        # glibc returns free memory to the system once it has twice the largest block yet freed,
        # and each step would then fault its temporaries in again. This block is never touched.
        np.empty(_LARGEST_BLOCK, np.uint8)

    def replay(self, function: Callable[..., Any], *args: Any) -> Callable[..., Any]:
        """The function, for arguments that differ from these only in the values of their arrays."""
        key = key_of(function, args, _ARRAYS)
        if (known := self._replays.get(key)) is None:
            with self._recording:
                known = self._replays[key] = self._record(function, args)
        return known

    def _record(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Callable[..., Any]:
        tape = Tape()

        def stand_in(x: Any) -> Any:
            return Traced(tape, Node(Kind.INPUT, x.shape, x.dtype)) if isinstance(x, _ARRAYS) else x

        inputs = mapped(stand_in, args)
        result = function(*inputs)
        return Writer().function(list(tape.nodes.values()), *mapped(node_of, (inputs, result)))
