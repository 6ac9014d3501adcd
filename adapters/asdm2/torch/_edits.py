"""Taking in weights edited between steps. A write through `.data` shows only by value."""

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


def adopt(theta: Any, residual: Any, phi: Any, held: Any, now: Any, xp: Any) -> tuple[()]:
    """Give θ and its rounding residual new values where the model differs from what it held."""
    for i, (x, lost, before, after) in enumerate(zip(theta, residual, held, now, strict=True)):
        same, new = before == after, after if phi is None else after + phi[i]
        if lost is not None:
            wide, new = xp.astype(new, lost.dtype), xp.astype(new, x.dtype)
            lost[...] = xp.where(same, lost, wide - new)
        x[...] = xp.where(same, x, new)
        before[...] = after
    return ()


def adopt_writes(theta: Any, residual: Any, phi: Any, now: Any, xp: Any) -> tuple[()]:
    """The same for the default. A write that takes back a recent move also takes it out of φ.

    Steps against a clamp would otherwise pile up in φ, and pass for a drift that needs more.
    """
    for x, lost, recent, after in zip(theta, residual, phi, now, strict=True):
        left = recent + (after - x)
        left = xp.where(xp.abs(left) < xp.abs(recent), left, recent) * ((left > 0) == (recent > 0))
        if lost is not None:
            lost[...] = xp.where(x == after, lost, 0.0)
        recent[...] = left
        x[...] = xp.astype(after, x.dtype)
    return ()
