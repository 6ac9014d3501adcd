"""Keeping autocast and TF32, which the user meant for the model, out of our matrix products."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

_backends: Any = torch.backends
_MATMULS = (_backends.cuda.matmul, _backends.mkldnn.matmul)


def no_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Suspend autocast, at next to no cost where it is off."""
    if torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Matrix products keep the precision of their operands. Inverse roots diverge otherwise."""
    if all(x.fp32_precision in ("ieee", "none") for x in _MATMULS):
        return no_autocast(device)
    return _no_tf32(device)


@contextmanager
def _no_tf32(device: torch.device) -> Iterator[None]:
    """PyTorch has an old and a new switch for it, and raises where it finds them at odds."""
    new = [x.fp32_precision for x in _MATMULS]
    try:
        old = torch.get_float32_matmul_precision()
    except RuntimeError:
        old = "highest"
    try:
        torch.set_float32_matmul_precision("highest")
        with no_autocast(device):
            yield
    finally:
        torch.set_float32_matmul_precision(old)
        for backend, precision in zip(_MATMULS, new, strict=True):
            backend.fp32_precision = precision
