"""The modules that own the parameters, and what a further forward pass would disturb in them."""

import gc
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from asdm2core import Info

from ._batch_norm import Statistics, layers_of
from ._buffers import Snapshot


class Modules:
    """The given module's tree or, if none was given, that of each module with our parameters.

    Each call of the closure starts from the same buffers, and only the first call's update stays.

    Args:
        root: The model, if the user has named it.
        params: The trainable parameters.
        correction: That of BatchNorm's statistics, from an earlier part of the run.
    """

    def __init__(
        self, root: nn.Module | None, params: list[Tensor], correction: list[list[float]]
    ) -> None:
        self._ours = set(params)
        # A trainer may have wrapped the model for several processes since it was named.
        owners = _owners(params) if root is None or in_process_group() else []
        roots = owners if root is None else [root]
        modules = list(dict.fromkeys(module for root in roots for module in root.modules()))
        _check_wrappers(modules + owners)
        self._sharded: list[Any] = [x for x in {*modules, *owners} if _is_a(x, "FSDPModule")]
        self.other_parameters: set[Tensor] = set()
        self.note_parameters(p for module in modules for p in module.parameters(recurse=False))

        tables = [module._buffers for module in modules if module._buffers]
        self.before, self.after = Snapshot(tables), Snapshot(tables)
        groups = (x.process_group for x in owners if isinstance(x, DistributedDataParallel))
        layers = layers_of(modules)
        self.statistics = Statistics(layers, correction, next(groups, None)) if layers else None

    def note_parameters(self, tensors: Iterable[Any]) -> None:
        """Remember parameters of other optimizers, whose gradients must count a batch once."""
        self.other_parameters |= {x for x in tensors if isinstance(x, nn.Parameter)} - self._ours

    def begin(self) -> None:
        self.before.take()
        if self.statistics:
            self.statistics.begin()

    def end(self, info: Info, average: bool) -> None:
        if self.statistics and average:
            self.statistics.end(info)
        # A batch that was not fit to step on must not leave NaN in the buffers.
        self.before.restore_if(info.skipped)

    def weights_changed(self) -> None:
        """Autocast keeps its casts of the weights, and FSDP2 may keep gathered ones."""
        torch.clear_autocast_cache()
        for module in self._sharded:
            module.reshard()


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


def _owners(params: list[Tensor]) -> list[nn.Module]:
    """A parameter has no link to its modules, so ask the garbage collector, once.

    The outermost come first, in an order that another process would find too.
    """
    place = {param: i for i, param in enumerate(params)}
    ranked = []
    for module in gc.get_objects():
        if issubclass(type(module), nn.Module) and "_modules" in vars(module):
            places = [place[p] for p in module.parameters() if p in place]
            if places:
                ranked.append(((-len(list(module.modules())), min(places)), module))
    return [module for _, module in sorted(ranked, key=lambda entry: entry[0])]


def _is_a(value: Any, name: str) -> bool:
    """`isinstance`, without importing a library that is slow to load."""
    return any(kind.__name__ == name for kind in type(value).__mro__)


def _check_wrappers(modules: list[nn.Module]) -> None:
    if any(_is_a(module, "FullyShardedDataParallel") for module in modules):
        raise TypeError(
            "ASDM2 cannot see how FullyShardedDataParallel has split the parameters. "
            "Use torch.distributed.fsdp.fully_shard (FSDP2), or DistributedDataParallel."
        )
