"""Parameters that FSDP2 has split over processes: sums across them, gathers and cuts."""

import math
import sys
from typing import Any

import torch
from torch import Tensor


def _dtensor() -> Any:
    """The module is slow to import, and no DTensor exists unless someone has imported it."""
    return sys.modules.get("torch.distributed.tensor")


def is_sharded(tensor: Tensor) -> bool:
    return isinstance(tensor, getattr(_dtensor(), "DTensor", ()))


def local(tensor: Any, like: Any = None) -> Tensor:
    """This process's part of a tensor, sharing its memory; cut as `like` is, if that is given."""
    if is_sharded(tensor):
        if is_sharded(like) and tensor.placements != like.placements:
            tensor = tensor.redistribute(placements=like.placements)
        tensor = tensor.to_local()
    part: Tensor = tensor
    return part


def whole(tensor: Any) -> Tensor:
    """All of a tensor, gathered if it is sharded."""
    gathered: Tensor = tensor.full_tensor() if is_sharded(tensor) else tensor
    return gathered


def as_shard(part: Tensor, like: Any) -> Tensor:
    """A local part as a tensor that is spread as `like` is, which checkpoints can reshard."""
    if not is_sharded(like):
        return part
    spread: Tensor = _spread(part, like.device_mesh, like.placements, like.shape)
    return spread


def cut(tensor: Tensor, like: Any) -> Tensor:
    """This process's part of a saved tensor, whether that was saved whole or in shards."""
    if is_sharded(like) and not is_sharded(tensor):
        tensor = _replicated(tensor.to(like.device), like.device_mesh)
    return local(tensor, like)


def _spread(part: Tensor, mesh: Any, placements: Any, shape: tuple[int, ...]) -> Any:
    stride = torch.empty(shape, device="meta").stride()
    return _dtensor().DTensor.from_local(
        part, mesh, placements, shape=torch.Size(shape), stride=stride
    )


def _replicated(whole: Tensor, mesh: Any) -> Any:
    return _spread(whole, mesh, [_dtensor().Replicate()] * mesh.ndim, whole.shape)


class Shards:
    """The core's hooks for leaves that each hold a stack of equally sharded tensors."""

    def __init__(self, leaves: list[list[Any]]) -> None:
        firsts = [leaf[0] for leaf in leaves]
        _check_uniform([p for leaf in leaves for p in leaf])
        self._mesh = firsts[0].device_mesh
        self._groups = [self._mesh.get_group(axis) for axis in _split_axes(firsts[0])]
        self._whole_shapes = [(len(leaf), *leaf[0].shape) for leaf in leaves]
        self._local_shapes = [(len(leaf), *local(leaf[0]).shape) for leaf in leaves]
        self._placements = [
            [_dtensor().Shard(x.dim + 1) if x.is_shard() else x for x in p.placements]
            for p in firsts
        ]
        axes = _split_axes(firsts[0])
        by_rows = len(axes) == 1 and all(p.placements[axes[0]].dim == 0 for p in firsts)
        self.part = (self._mesh.get_local_rank(*axes), self._mesh.size(*axes)) if by_rows else None

    def sum_across(self, value: Tensor) -> Tensor:
        return self._reduced(value, "sum")

    def max_across(self, value: Tensor) -> Tensor:
        # A collective maximum may drop a NaN, so that travels as a flag beside the value.
        pair = torch.stack([value, value.isnan().to(value.dtype)])
        largest, unusable = self._reduced(pair, "max")
        return torch.where(unusable > 0, math.nan, largest)

    def whole(self, i: int, leaf: Tensor) -> Tensor:
        part = leaf.reshape(self._local_shapes[i])
        stack = _spread(part, self._mesh, self._placements[i], self._whole_shapes[i])
        gathered: Tensor = stack.full_tensor()
        return gathered.reshape(-1)

    def share(self, i: int, leaf: Tensor) -> Tensor:
        stack = _replicated(leaf.reshape(self._whole_shapes[i]), self._mesh)
        return local(stack.redistribute(placements=self._placements[i])).reshape(-1)

    def _reduced(self, value: Tensor, operation: str) -> Tensor:
        """The functional form, since a compiler can trace that."""
        from torch.distributed._functional_collectives import all_reduce, wait_tensor

        for group in self._groups:
            value = wait_tensor(all_reduce(value, operation, group))
        return value


def _split_axes(param: Any) -> list[int]:
    return [axis for axis, x in enumerate(param.placements) if not x.is_replicate()]


def _check_uniform(params: list[Any]) -> None:
    """One sum across processes must count each entry once."""
    plain = (getattr(_dtensor(), name) for name in ("Shard", "Replicate"))
    if not (
        all(map(is_sharded, params))
        and len({(p.device_mesh, *_split_axes(p)) for p in params}) == 1
        and {type(x) for p in params for x in p.placements} <= set(plain)
    ):
        raise ValueError(
            "ASDM2 needs all its parameters sharded over the same processes, and these mix "
            "sharded and whole ones, or use tensor parallelism. Call fully_shard on the root "
            "module too, with one mesh, and make the optimizer after that."
        )
