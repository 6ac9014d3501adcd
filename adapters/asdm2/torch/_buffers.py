"""Buffers, such as BatchNorm's statistics: each step advances them once, or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from ._flat import Flat
from ._shards import local


class Snapshot:
    """The buffers of some modules. A module may overwrite a buffer, or put another in its place."""

    def __init__(self, tables: list[dict[str, Any]]) -> None:
        self._tables = tables
        self._entries: list[dict[str, Any]] = []
        self._signature: list[Any] = []
        self._tensors: list[Tensor] = []
        self._order: list[int] = []
        self._values = Flat((), ())

    def take(self) -> None:
        self._entries = [dict(table) for table in self._tables]
        found = [x for table in self._entries for x in table.values() if x is not None]
        signature = [(x.dtype, x.device, x.shape) for x in found]
        if signature != self._signature:
            self._signature = signature
            self._arrange(found)
        self._tensors = [found[i] for i in self._order]
        self._values.read(self._tensors)

    def _arrange(self, found: list[Tensor]) -> None:
        # Sparse and broadcast buffers cannot be written to, by their module or by us.
        writable = [
            i
            for i, x in enumerate(found)
            if x.layout == torch.strided and local(x) is x and 0 not in x.stride()
        ]
        self._order = sorted(writable, key=lambda i: str(found[i].dtype))
        groups = groupby((found[i] for i in self._order), lambda x: x.dtype)
        device = found[0].device if found else torch.device("cpu")
        self._values = Flat.like([list(group) for _, group in groups], device)

    def restore(self) -> None:
        for table, entries in zip(self._tables, self._entries, strict=True):
            table.update(entries)
        self._values.write(self._tensors)

    def restore_if(self, condition: Any) -> None:
        """Restore, without waiting for a condition that is on a GPU."""
        if not isinstance(condition, Tensor) or condition.is_cpu:
            if condition:
                self.restore()
            return
        found = [
            table[name]
            for table, entries in zip(self._tables, self._entries, strict=True)
            for name, x in entries.items()
            if x is not None
        ]
        pairs = zip(self._tensors, (found[i] for i in self._order), strict=True)
        # A buffer that has changed its shape is a cache, and stays.
        tensors = [new if new is not None and new.shape == old.shape else old for old, new in pairs]
        now = self._values.blank().read(tensors)
        for before, leaf in zip(self._values.leaves, now.leaves, strict=True):
            torch.where(condition.to(leaf.device), before, leaf, out=leaf)
        now.write(tensors)


class Buffers:
    """Lets each call of the closure start from the same buffers, and keeps the first's update."""

    def __init__(self, modules: list[nn.Module]) -> None:
        tables = [module._buffers for module in modules if module._buffers]
        self._any = bool(tables)
        self._before, self._after = Snapshot(tables), Snapshot(tables)

    def begin(self) -> None:
        if self._any:
            self._before.take()

    def rewind(self) -> None:
        if self._any:
            self._before.restore()

    def saw_average(self) -> None:
        pass

    def end(self, info: Any) -> None:
        """A batch that was not fit to step on must not leave NaN in the statistics."""
        if self._any:
            self._before.restore_if(info.skipped)

    @contextmanager
    def kept(self) -> Iterator[None]:
        self._after.take()
        try:
            yield
        finally:
            self._after.restore()
