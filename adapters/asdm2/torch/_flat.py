"""Many tensors laid end to end in a few flat ones, and copied in and out in one call."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby

import torch
from torch import Tensor

from ._memory import empty

Shape = tuple[int, ...]
Layout = tuple[tuple[Shape, ...], ...]


class Flat:
    """Flat leaves, and a view of them for each tensor of a layout.

    The model's tensors never become such views: savers drop tensors that share a storage.
    """

    def __init__(self, leaves: Sequence[Tensor], layout: Layout) -> None:
        self.leaves, self.layout = tuple(leaves), layout
        self.views = [
            part.view(shape)
            for leaf, shapes in zip(leaves, layout, strict=True)
            for part, shape in zip(leaf.split(list(map(math.prod, shapes))), shapes, strict=True)
        ]
        # On a GPU, a copy of many tensors is one kernel only if they have one dtype.
        self._spans, start = [], 0
        for _, views in groupby(self.views, key=lambda view: view.dtype):
            stop = start + len(list(views))
            self._spans.append(slice(start, stop))
            start = stop

    @classmethod
    def like(cls, groups: Sequence[Sequence[Tensor]], device: torch.device) -> "Flat":
        """One leaf for each group of tensors of one dtype, not yet filled."""
        leaves = [
            empty((sum(x.numel() for x in group),), group[0].dtype, device) for group in groups
        ]
        return cls(leaves, tuple(tuple(tuple(x.shape) for x in group) for group in groups))

    def blank(self, dtype: torch.dtype | None = None) -> "Flat":
        """Another for the same tensors, not yet filled."""
        leaves = [empty(leaf.shape, dtype or leaf.dtype, leaf.device) for leaf in self.leaves]
        other = Flat(leaves, self.layout)
        other._spans = self._spans
        return other

    @cached_property
    def twin(self) -> "Flat":
        """A blank that is made once, for scratch."""
        return self.blank()

    def read(self, tensors: list[Tensor]) -> "Flat":
        """Copy the tensors in."""
        for span in self._spans:
            torch._foreach_copy_(self.views[span], tensors[span])
        return self

    def write(self, tensors: list[Tensor]) -> None:
        """Copy out into the tensors."""
        for span in self._spans:
            torch._foreach_copy_(tensors[span], self.views[span])
