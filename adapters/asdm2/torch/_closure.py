"""Calling the user's closure, and telling the gradients that count from those of the last step."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._errors import explain_stale_graph, not_a_loss
from ._precision import no_autocast

Closure = Callable[[], Any]


def evaluate(closure: Closure, params: list[Tensor], *, whole: bool) -> Any:
    """Add to `.grad`, whether or not the closure calls `backward`.

    Unless this is the `whole` batch, adding nothing is no error: FSDP2 may hold gradients back.
    """
    before = [(x, 0 if x is None else x._version) for x in (param.grad for param in params)]
    with torch.enable_grad():
        loss = closure()
        for param, (grad, version) in zip(params, before, strict=True):
            if param.grad is not None and (param.grad is not grad or grad._version != version):
                return loss
        if not (whole or getattr(loss, "requires_grad", False)):
            return loss
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise not_a_loss(loss)
        try:
            with no_autocast(loss.device):
                loss.backward()
        except RuntimeError as error:
            explain_stale_graph(error)
            raise
        return loss


class Used:
    """The gradients of the last step. Holding them would keep their memory past `zero_grad`."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[weakref.ref[Tensor], int]] = {}

    def note(self, params: list[Tensor]) -> None:
        for param in params:
            if (grad := param.grad) is not None:
                self._seen[id(param)] = weakref.ref(grad), grad._version

    def clear(self, params: list[Tensor]) -> None:
        """Set to None each `.grad` that is as it was when noted."""
        for param in params:
            if (grad := param.grad) is not None and id(param) in self._seen:
                reference, version = self._seen[id(param)]
                if reference() is grad and grad._version == version:
                    param.grad = None

    def __reduce__(self) -> tuple[type["Used"], tuple[()]]:
        """A copy of a model has no gradients."""
        return Used, ()
