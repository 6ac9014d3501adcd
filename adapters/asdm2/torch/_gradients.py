"""Telling gradients that a step has used from those that `backward` has left since."""

import weakref

from torch import Tensor


class Used:
    """The gradients of the last step. Holding them would keep their memory past `zero_grad`."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[weakref.ref[Tensor], int]] = {}

    def note(self, params: list[Tensor]) -> None:
        grads = (p.grad for p in params)
        self._seen = {id(x): (weakref.ref(x), x._version) for x in grads if x is not None}

    def clear(self, params: list[Tensor]) -> None:
        """Set to None each `.grad` that is as the last step left it."""
        for param in params:
            if (grad := param.grad) is not None and id(grad) in self._seen:
                reference, version = self._seen[id(grad)]
                if reference() is grad and grad._version == version:
                    param.grad = None

    def __reduce__(self) -> tuple[type["Used"], tuple[()]]:
        """A copy of a model has no gradients."""
        return Used, ()
