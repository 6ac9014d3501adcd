"""A copy of some modules' buffers, to go back to."""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from ._flat import Flat
from ._shards import is_sharded


class Snapshot:
    """A module may overwrite a buffer, or put another tensor in its place. Both can be undone."""

    def __init__(self, tables: list[dict[str, Any]]) -> None:
        self._tables = tables
        self._entries: list[dict[str, Any]] = []
        self._signature: list[Any] = []
        self._slots: list[tuple[dict[str, Any], str]] = []
        self._tensors: list[Tensor] = []
        self._values = Flat((), ())

    def take(self) -> None:
        if not self._tables:
            return
        self._entries = [dict(table.items()) for table in self._tables]
        signature = [
            None if x is None or nn.parameter.is_lazy(x) else (x.dtype, x.device, x.shape)
            for table in self._entries
            for x in table.values()
        ]
        if signature != self._signature:
            self._signature = signature
            self._arrange()
        self._tensors = [table[name] for table, name in self._slots]
        self._values.read(self._tensors)

    def _arrange(self) -> None:
        slots = [
            (table, name) for table in self._tables for name, x in table.items() if _writable(x)
        ]
        self._slots = sorted(slots, key=lambda slot: str(slot[0][slot[1]].dtype))
        tensors = [table[name] for table, name in self._slots]
        groups = [list(group) for _, group in groupby(tensors, lambda x: x.dtype)]
        self._values = Flat.like(groups, tensors[0].device) if tensors else Flat((), ())

    def restore(self) -> None:
        for table, entries in zip(self._tables, self._entries, strict=True):
            for name, buffer in entries.items():
                if table[name] is not buffer:
                    table[name] = buffer
        self._values.write(self._tensors)

    def restore_if(self, condition: Any) -> None:
        """Restore, without waiting for a condition that is on a GPU."""
        if not self._tables:
            return
        if not isinstance(condition, Tensor) or condition.is_cpu:
            if condition:
                self.restore()
        else:
            self.blend(condition)

    def blend(self, condition: Tensor) -> None:
        """Restore the values on the device. A buffer with a new shape is a cache, and stays."""
        tensors = [
            new if (new := table[name]) is not None and new.shape == old.shape else old
            for (table, name), old in zip(self._slots, self._tensors, strict=True)
        ]
        now = self._values.twin.read(tensors)
        for before, leaf in zip(self._values.leaves, now.leaves, strict=True):
            torch.where(condition.to(leaf.device), before, leaf, out=leaf)
        now.write(tensors)


def _writable(buffer: Tensor | None) -> bool:
    """What we cannot write to, such as a broadcast, its module cannot write to either."""
    return (
        buffer is not None
        and not (nn.parameter.is_lazy(buffer) or is_sharded(buffer) or buffer.is_meta)
        and not (buffer.is_inference() or buffer.is_quantized)
        and buffer.layout == torch.strided
        and all(
            stride or size < 2 for stride, size in zip(buffer.stride(), buffer.shape, strict=True)
        )
    )
