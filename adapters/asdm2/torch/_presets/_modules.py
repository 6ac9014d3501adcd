"""The modules that a closure calls, and what a further forward pass would disturb in them."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parallel import DistributedDataParallel

from .._buffers import Buffers, Snapshot
from ._batch_norm import Statistics, layers_of


class Modules:
    """The given module's tree, and that of each module which has our parameters and is called.

    Attributes:
        sharded: Those that FSDP2 manages.
        other_parameters: Those of other optimizers, whose gradients must count a batch once.
        steps: How many have begun.
        repeatable: Whether the closure has been seen to give the same gradient twice.
    """

    def __init__(self, root: nn.Module | None, params: list[Tensor], notes: dict[str, Any]) -> None:
        self._ours, self._notes = set(params), notes
        self._known: dict[nn.Module, None] = {}
        self.buffers, self.steps, self.repeatable = Buffers(), 0, False
        self._counted = 0
        self.sharded: list[Any] = []
        self.other_parameters: set[Tensor] = set()
        self.statistics: Statistics | None = None
        # A trainer may have wrapped the model for several processes since it was named.
        self.named, self.complete = root is not None, root is not None and not in_process_group()
        self._add([] if root is None else [root])

    @contextmanager
    def watching(self, undo: list[Snapshot]) -> Iterator[None]:
        """Add the modules that are called meanwhile, since a parameter has no link to its own.

        `undo` gets the buffers of each as they were before its call.
        """
        called: dict[nn.Module, None] = {}

        def note(module: nn.Module, _: Any) -> None:
            if torch.compiler.is_compiling() or module in called or module in self._known:
                return
            called.update(dict.fromkeys(module.modules()))
            if not self._ours.isdisjoint(module.parameters()):
                buffers = Buffers()
                buffers.add(x for x in module.modules() if x not in self._known)
                with torch.no_grad():
                    undo.append(buffers.snapshot(audit=True))
                    self._add([module])

        with register_module_forward_pre_hook(note), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*global hooks on modules")
            yield

    def note_parameters(self, tensors: Iterable[Any]) -> None:
        self.other_parameters |= {x for x in tensors if isinstance(x, nn.Parameter)} - self._ours

    def _add(self, roots: list[nn.Module]) -> None:
        new = {x: None for root in roots for x in root.modules() if x not in self._known}
        self._known |= new
        self.buffers.add(new)
        self.sharded += [x for x in new if hasattr(x, "reshard")]
        self.note_parameters(p for module in new for p in module.parameters(recurse=False))

    def begin_statistics(self) -> None:
        """Note BatchNorm's statistics as they are before the batch."""
        if self._counted != len(self._known):
            self._counted, layers = len(self._known), layers_of(list(self._known))
            groups = (
                x.process_group for x in self._known if isinstance(x, DistributedDataParallel)
            )
            self.statistics = (
                Statistics(layers, self._notes, next(groups, None)) if layers else None
            )
        if self.statistics:
            self.statistics.begin()


def in_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def graph_of(loss: Any) -> Iterator[Any]:
    """Each node of autograd's graph below a loss."""
    pending: list[Any] = [getattr(loss, "grad_fn", None)]
    seen = {None}
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += [child for child, _ in node.next_functions]
            yield node
