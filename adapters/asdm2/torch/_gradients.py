"""Telling gradients that a step has used from those that `backward` has left since."""

import weakref

from torch import Tensor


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
