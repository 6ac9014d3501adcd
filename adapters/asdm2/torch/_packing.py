"""Between the trainable parameters and the flat leaves that the core sees."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from asdm2core._compat import Layout, Vector

from .._buckets import members_of
from ._aliases import aliases_of, gradient_of
from ._errors import check_trainable
from ._shards import Shards, is_sharded, local

Groups = list[dict[str, Any]]


def real(tensor: Tensor) -> Tensor:
    """A complex tensor as pairs of real numbers, as `torch.optim` takes it."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def signature(groups: Groups) -> list[Any]:
    """All that the packing depends on. It changes when a model is frozen, cast, moved or tied."""
    trainable = [[p for p in group["params"] if p.requires_grad] for group in groups]
    check_trainable(params := [p for group in trainable for p in group])
    tied = [(id(alias), id(owner)) for alias, owner in aliases_of(params).items()]
    return [tied, *([(id(p), p.dtype, p.device, p.shape) for p in group] for group in trainable)]


class Packing:
    """A large tensor is a leaf itself. Small ones are copied into one for the length of a step.

    The model's tensors never become views of ours: savers drop tensors that share a storage.

    Attributes:
        params: One for each tensor of the layout, in its order.
        groups: The index of the group of each.
    """

    def __init__(self, groups: Groups, few_leaves: bool) -> None:
        self.signature = signature(groups)
        group_of = {p: i for i, x in enumerate(groups) for p in x["params"] if p.requires_grad}
        self._aliases = aliases_of(list(group_of))
        params = [p for p in group_of if p not in self._aliases]
        shapes = [tuple(real(p).shape) for p in params]
        self.device, self.size = params[0].device, sum(map(math.prod, shapes))
        sharded, on_cpu = any(map(is_sharded, params)), self.device.type == "cpu"

        def key(i: int) -> tuple[str, str]:
            p, size = params[i], math.prod(shapes[i])
            if sharded:  # a leaf is gathered as a stack of equal tensors
                return str(real(p).dtype), str((p.shape, getattr(p, "placements", None)))
            apart = size >= (2**13 if on_cpu else 2**18) and not few_leaves
            return str(real(p).dtype), str(shapes[i] if on_cpu else i) * apart

        # On a CPU the default's temporaries are to stay in the cache.
        capacity = 2**16 if on_cpu and not few_leaves else 2**22
        members = members_of(shapes, list(map(key, range(len(params)))), capacity)
        leaves = [[params[i] for i in leaf] for leaf in members]
        self.params = [p for leaf in leaves for p in leaf]
        self.groups = [group_of[p] for p in self.params]
        self.layout: Layout = tuple(tuple(shapes[i] for i in leaf) for leaf in members)
        self.shards = Shards([list(map(real, leaf)) for leaf in leaves]) if sharded else None
        self.local_layout = tuple(tuple(tuple(local(real(p)).shape) for p in x) for x in leaves)
        self._sizes = [list(map(math.prod, leaf)) for leaf in self.local_layout]
        self._scattered = len({p.device for p in params}) > 1

    def tensors(self) -> list[Tensor]:
        """This process's part of each parameter, sharing its memory."""
        return [local(real(p)) if self.shards else real(p) for p in self.params]

    def read(self) -> Vector:
        """The model's weights. A leaf of one tensor may share its memory."""
        return self._packed(self.tensors())

    def write(self, leaves: Sequence[Tensor]) -> None:
        """Put a point into the model."""
        pairs = zip(self.tensors(), self.views(leaves), strict=True)
        if changed := [pair for pair in pairs if pair[0].data_ptr() != pair[1].data_ptr()]:
            torch._foreach_copy_([x for x, _ in changed], [x for _, x in changed])

    def views(self, leaves: Sequence[Tensor]) -> list[Tensor]:
        """A view of the leaves for each tensor."""
        return [
            part.view(shape)
            for leaf, sizes, shapes in zip(leaves, self._sizes, self.local_layout, strict=True)
            for part, shape in zip(leaf.split_with_sizes(sizes), shapes, strict=True)
        ]

    def grads(self) -> list[Tensor | None]:
        """The `.grad` of each, with those of the parameters that share its memory added."""
        grads = {p: p.grad for p in self.params}
        for alias, owner in self._aliases.items():
            grads[owner] = gradient_of(owner, grads[owner], alias)
        return list(grads.values())

    def packed(self, grads: Sequence[Tensor | None]) -> Vector:
        """Gradients as leaves, with zeros where the loss did not reach."""
        dense = [
            real(torch.zeros_like(p) if g is None else g.to_dense() if g.is_sparse else g)
            for g, p in zip(grads, self.params, strict=True)
        ]
        if self.shards:
            dense = [local(g, like=real(p)) for g, p in zip(dense, self.params, strict=True)]
        return self._packed(dense)

    def settings(self, values: Sequence[Any]) -> list[Any]:
        """Each group's value, for each of its tensors."""
        return [values[group] for group in self.groups]

    def _packed(self, tensors: list[Tensor]) -> Vector:
        flat = (x.to(self.device).flatten() if self._scattered else x.flatten() for x in tensors)
        return tuple(
            torch.cat([next(flat) for _ in leaf]) if len(leaf) > 1 else next(flat).detach()
            for leaf in self.layout
        )
