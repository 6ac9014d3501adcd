"""The trainable parameters, in the order and the leaves in which the core sees them."""

from collections.abc import Container
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from ._flat import Flat, Layout
from ._shards import Shards, is_sharded, local

Groups = list[dict[str, Any]]


def signature(groups: Groups) -> list[Any]:
    """All that the packing depends on. It changes when a model is frozen, cast, moved or grown."""
    return [
        [(id(p), p.dtype, p.device, p.shape) for p in group["params"] if p.requires_grad]
        for group in groups
    ]


def check_parameter(param: Tensor) -> None:
    """Refuse a parameter that cannot be trained."""
    if param.requires_grad and not param.is_floating_point():
        raise TypeError(
            f"ASDM2 trains real floating-point parameters, and one has dtype {param.dtype}. "
            "Store a complex one as torch.view_as_real of it, or leave it out."
        )
    if param.layout != torch.strided:
        raise TypeError("ASDM2 trains dense parameters, and one is sparse. Call to_dense on it.")


class Weights:
    """One leaf for each group and dtype, with equal shapes side by side to be whitened as one.

    Parameters that the loss has never reached are `idle`. They get leaves of their own, which
    weight decay leaves alone, as it does in `torch.optim`.
    """

    def __init__(self, groups: Groups, idle: Container[Tensor]) -> None:
        trainable = [
            (i, p)
            for i, group in enumerate(groups)
            for p in dict.fromkeys(group["params"])  # a tied parameter may be listed twice
            if p.requires_grad
        ]
        _check_trainable([p for _, p in trainable])
        self.signature = signature(groups)
        self.device = trainable[0][1].device
        sharded = any(is_sharded(p) for _, p in trainable)

        def leaf_of(entry: tuple[int, Tensor]) -> tuple[str, int, bool, str]:
            i, p = entry
            # Shards are gathered a leaf at a time, as a stack of equal tensors.
            stack = str((p.shape, getattr(p, "placements", None))) if sharded else ""
            return str(p.dtype), i, p in idle, stack

        trainable.sort(key=lambda entry: (leaf_of(entry), entry[1].dim(), entry[1].shape))
        leaves = [(key, [p for _, p in group]) for key, group in groupby(trainable, leaf_of)]
        self._leaves = [params for _, params in leaves]
        self.owners = [(i, is_idle) for (_, i, is_idle, _), _ in leaves]
        self.params = [p for _, p in trainable]
        self.size = sum(p.numel() for p in self.params)
        self.narrow = any(p.dtype.itemsize < 4 for p in self.params)
        wide = any(p.dtype == torch.float64 for p in self.params)
        self.working_dtype = torch.float64 if wide else torch.float32
        self.idle = [p for p in self.params if p in idle]
        self.layout: Layout = tuple(tuple(tuple(p.shape) for p in leaf) for leaf in self._leaves)
        self.shards = Shards(self._leaves) if sharded else None

    def tensors(self) -> list[Tensor]:
        """This process's part of each parameter."""
        return [local(p) for p in self.params] if self.shards else self.params

    def flat(self) -> Flat:
        """Room for a copy of them."""
        return Flat.like([[local(p) for p in leaf] for leaf in self._leaves], self.device)

    def gradients(self, given: dict[Tensor, Tensor | None] | None = None) -> list[Tensor]:
        """Their gradients, dense, with zeros where the loss did not reach."""
        grads = [
            torch.zeros_like(p) if (g := given.get(p) if given else p.grad) is None else g
            for p in self.params
        ]
        if self.shards:
            return [local(g, like=p) for g, p in zip(grads, self.params, strict=True)]
        return [g.to_dense() if g.is_sparse else g for g in grads]


def _check_trainable(params: list[Tensor]) -> None:
    for param in params:
        if torch.nn.parameter.is_lazy(param) or param.is_meta:
            raise ValueError(
                "ASDM2 needs parameters that hold values, and one is lazy or on the meta device. "
                "Run one batch through the model, or materialize it, before the first step."
            )
        check_parameter(param)
    if not any(param.numel() for param in params):
        raise ValueError(
            "ASDM2 has nothing to train: every parameter is frozen or empty. "
            "Set requires_grad on at least one."
        )
