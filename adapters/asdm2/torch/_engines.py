"""Where the core's arithmetic runs."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import array_api_compat.torch as xp
import torch
from torch import Tensor

from asdm2core import Backend

from ._weights import Weights


class Engine:
    """Plain PyTorch operations, on any device."""

    def __init__(self, weights: Weights) -> None:
        self.device = weights.device
        hooks = ("sum_across", "max_across", "whole", "share") if weights.shards else ()
        self.backend = Backend(
            xp=xp, layout=weights.layout, **{name: getattr(weights.shards, name) for name in hooks}
        )

    def array(self, tensor: Any) -> Any:
        """A tensor as the core is to see it, sharing its memory. Anything else as it is."""
        return tensor

    def tensor(self, array: Any) -> Any:
        """The inverse of `array`."""
        return array

    def scalars(self, name: str, values: list[Any]) -> list[Any]:
        """A setting for each leaf, as the core is to see it."""
        return [x.reshape(()) if isinstance(x, Tensor) else x for x in values]

    def assign(self, targets: Sequence[Any], sources: Sequence[Any]) -> None:
        for target, source in zip(targets, sources, strict=True):
            if target is not source:
                target[...] = source

    def exactly(self) -> AbstractContextManager[Any]:
        """A context in which matrix products keep the precision of their operands."""
        stack = ExitStack()
        if torch.is_autocast_enabled(self.device.type):
            stack.enter_context(torch.autocast(self.device.type, enabled=False))
        if any(x.fp32_precision not in ("ieee", "none") for x in _MATMULS):
            stack.enter_context(_true_float32())
        return stack


_MATMULS: tuple[Any, ...] = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]


@contextmanager
def _true_float32() -> Iterator[None]:
    """PyTorch has an old and a new switch for TF32, and raises where it finds them at odds."""
    new = [x.fp32_precision for x in _MATMULS]
    try:
        old = torch.get_float32_matmul_precision()
    except RuntimeError:
        old = "highest"
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(old)
        for backend, precision in zip(_MATMULS, new, strict=True):
            backend.fp32_precision = precision
