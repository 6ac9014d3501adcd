"""Copies of modules' buffers, to go back to."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ._shards import is_sharded

Slot = tuple[nn.Module, str]


def is_audited(step: int) -> bool:
    """Whether a step, counted from 1, makes the checks that are too dear for all."""
    return step <= 4 or step & (step - 1) == 0


class Buffers:
    """Those of some modules. Masks and tables, which forward passes leave alone, are not copied."""

    def __init__(self) -> None:
        self.modules: dict[nn.Module, None] = {}
        self._changing: set[Slot] = set()

    def add(self, modules: Iterable[nn.Module]) -> None:
        self.modules |= {x: None for x in modules if any(True for _ in x.buffers(recurse=False))}

    def snapshot(self, audit: bool) -> "Snapshot":
        """Statistics are vectors, and may lie still for long. An audit copies all."""
        slots = {(x, name): y for x in self.modules for name, y in x.named_buffers(recurse=False)}
        copied = [k for k, x in slots.items() if audit or x.dim() < 2 or k in self._changing]
        return Snapshot(slots, copied, self._changing)


class Snapshot:
    """A module may overwrite a buffer, or put another tensor in its place. Both can be undone."""

    def __init__(self, slots: dict[Slot, Tensor], copied: list[Slot], changing: set[Slot]) -> None:
        self._slots, self._changing = slots, changing
        self._versions = {k: x._version for k, x in slots.items() if _writable(x)}
        kinds = defaultdict(list)
        for slot in filter(self._versions.__contains__, copied):
            kinds[slots[slot].dtype, slots[slot].device].append(slot)
        self._copies = [(kind, _joined([slots[k] for k in kind])) for kind in kinds.values()]

    def note_changes(self) -> None:
        """Have later snapshots copy what has changed since this one."""
        self._changing.update(k for k, x in self._versions.items() if self._slots[k]._version != x)
        for kind, values in self._copies:
            for slot, old in zip(kind, _parts(values, [self._slots[k] for k in kind]), strict=True):
                # A write through `.data` shows only by value.
                if (
                    old.dim() > 1
                    and slot not in self._changing
                    and not old.equal(self._slots[slot])
                ):
                    self._changing.add(slot)

    def restore(self) -> None:
        for slot, buffer in self._slots.items():
            if getattr(*slot) is not buffer:
                setattr(*slot, buffer)
        for kind, values in self._copies:
            tensors = [self._slots[k] for k in kind]
            torch._foreach_copy_(tensors, _parts(values, tensors))

    def restore_if(self, condition: Tensor) -> None:
        """Restore, without waiting for a condition that is on a GPU."""
        if not condition.is_cpu:
            self.blend(condition)
        elif condition:
            self.restore()

    def blend(self, condition: Tensor) -> None:
        """Restore the values on the device. A buffer with a new shape is a cache, and stays."""
        for kind, values in self._copies:
            pairs = ((getattr(*k), self._slots[k]) for k in kind)
            tensors = [x if x is not None and x.shape == old.shape else old for x, old in pairs]
            chosen = torch.where(condition.to(values.device), values, _joined(tensors))
            torch._foreach_copy_(tensors, _parts(chosen, tensors))


def _joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([x.flatten() for x in tensors])


def _parts(values: Tensor, like: list[Tensor]) -> list[Tensor]:
    parts = values.split_with_sizes([x.numel() for x in like])
    return [part.view(x.shape) for part, x in zip(parts, like, strict=True)]


def _writable(buffer: Any) -> bool:
    """What we cannot write to, such as a broadcast, its module cannot write to either."""
    return (
        not (nn.parameter.is_lazy(buffer) or is_sharded(buffer) or buffer.is_meta)
        and not (buffer.is_inference() or buffer.is_quantized)
        and buffer.layout == torch.strided
        and all(step or n < 2 for step, n in zip(buffer.stride(), buffer.shape, strict=True))
    )
