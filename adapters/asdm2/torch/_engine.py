"""What a run asks of the place where the core's arithmetic happens."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from asdm2core import Backend, Info, State

from ._programs import Compiler

Again = Callable[[State], tuple[State, Info]]


class Engine(ABC):
    """Hooks into the core so that a step writes the new θ over the old one.

    Attributes:
        backend: What to pass to the core.
        average: Leaves that each step is to fill with θ̄, while θ and the state are in the cache.
            None stands for those of the gradient.
        again: Repeats the last step's arithmetic on whatever its other inputs now hold.
    """

    backend: Backend
    again: Again

    def __init__(self, compiler: Compiler | None) -> None:
        self.compiler = compiler
        self.average: tuple[Any, ...] | None = ()

    def compile_hook(self) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """For `backend`. A cycle would keep a replaced engine's memory until a full collection."""
        call, engine = type(self)._call, weakref.proxy(self)
        return lambda function: partial(call, engine, function)

    @abstractmethod
    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run one of the core's pure functions."""

    def array(self, tensor: Any) -> Any:
        """A tensor as the core is to see it, without a copy. Anything else as it is."""
        return tensor

    def tensor(self, array: Any) -> Any:
        """The inverse of `array`."""
        return array

    def view(self, tensor: Tensor) -> Any:
        """Like `array`, but even a scalar follows later writes to the tensor."""
        return tensor
