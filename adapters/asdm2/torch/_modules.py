"""The modules that own the parameters, and what a further forward pass would disturb in them."""

import gc
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from ._buffers import Buffers


class Modules:
    """The given module's tree or, if none was given, that of each module with our parameters."""

    def __init__(self, root: nn.Module | None, params: list[Tensor]) -> None:
        self._ours = set(params)
        roots = _owners(self._ours) if root is None else [root]
        self.all = list(dict.fromkeys(module for root in roots for module in root.modules()))
        _check_wrappers(self.all)
        self.buffers = Buffers(self.all)
        self._sharded: list[Any] = [x for x in self.all if _is_a(x, "FSDPModule")]
        self.other_parameters: set[Tensor] = set()
        self.note_parameters(p for module in self.all for p in module.parameters(recurse=False))

    def note_parameters(self, tensors: Iterator[Any]) -> None:
        """Remember parameters of other optimizers, whose gradients must count a batch once."""
        self.other_parameters |= {x for x in tensors if isinstance(x, nn.Parameter)} - self._ours

    def expose_weights(self) -> None:
        """FSDP2 keeps gathered weights after a forward pass, and would not see new ones."""
        for module in self._sharded:
            module.reshard()


def _owners(params: set[Tensor]) -> list[nn.Module]:
    """A parameter has no link to its module, so ask the garbage collector, once."""
    found = [x for x in gc.get_objects() if issubclass(type(x), nn.Module)]
    return [x for x in found if "_modules" in vars(x) and not params.isdisjoint(x.parameters())]


def _is_a(value: Any, name: str) -> bool:
    """`isinstance`, without importing a library that may be absent or slow to load."""
    return any(kind.__name__ == name for kind in type(value).__mro__)


def _check_wrappers(modules: list[nn.Module]) -> None:
    if any(_is_a(module, "FullyShardedDataParallel") for module in modules):
        raise TypeError(
            "ASDM2 cannot see how FullyShardedDataParallel has split the parameters. "
            "Use torch.distributed.fsdp.fully_shard (FSDP2), or DistributedDataParallel."
        )


def graph_of(loss: Any) -> Iterator[Any]:
    """Each node of autograd's graph below a loss."""
    pending, seen = [getattr(loss, "grad_fn", None)], {None}
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += [child for child, _ in node.next_functions]  # type: ignore[union-attr]
            yield node
