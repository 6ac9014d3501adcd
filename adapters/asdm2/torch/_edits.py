"""Noticing that weights were edited between steps. A write through `.data` shows only by value."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._flat import Flat

_SMALL = 2**17  # bytes, up to which copying two arrays and comparing the copies is fastest
_CHUNK = 2**16  # entries; the result of comparing more would not stay in the cache


class Edits:
    """Compares the model's tensors with `held`, by whichever means is fastest for each."""

    def __init__(self, held: Flat) -> None:
        self._held = held
        self._places: list[Any] = []
        self._comparisons: list[Callable[[], Any]] = []

    def possible(self, tensors: list[Tensor]) -> bool:
        """Whether the tensors may differ from `held`. Asking a GPU would make the host wait."""
        if not (self._held.leaves[0].is_cpu and all(x.is_cpu for x in tensors)):
            return True
        if (places := [(x.data_ptr(), x.stride()) for x in tensors]) != self._places:
            self._places = places
            self._comparisons = list(map(_comparison, self._held.views, tensors))
        return not all(same() for same in self._comparisons)


def _comparison(view: Tensor, tensor: Tensor) -> Callable[[], Any]:
    """`torch.equal` is threaded but not vectorized: give it wide entries, or else ask NumPy."""
    a, b = view, tensor.detach()
    if type(b) is not Tensor:
        return partial(torch.equal, a, b)
    if all(
        x.is_contiguous() and x.nbytes % 8 == x.storage_offset() * x.itemsize % 8 == 0
        for x in (a, b)
    ):
        a, b = (x.view(-1).view(torch.int64) for x in (a, b))
    threaded = torch.get_num_threads() > 2 and view.nbytes > _SMALL
    if threaded or torch.bfloat16 in (a.dtype, b.dtype) or "numpy" not in sys.modules:
        return partial(torch.equal, a, b)
    # `Tensor.numpy` would forbid resizing the model's storage for good.
    first, second = map(sys.modules["numpy"].from_dlpack, (a, b))
    if view.nbytes <= _SMALL:
        return lambda: first.tobytes() == second.tobytes()
    if first.ndim != 1:
        return lambda: (first == second).all()
    cuts = [slice(start, start + _CHUNK) for start in range(0, len(first), _CHUNK)]
    return lambda: all((first[cut] == second[cut]).all() for cut in cuts)
