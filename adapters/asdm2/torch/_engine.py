"""What a run asks of the place where the core's arithmetic happens."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from torch import Tensor

from asdm2core import Backend, Info, State

from ._flat import Flat
from ._programs import Compiler
from ._tree import flattened

Again = Callable[[State], tuple[State, Info]]


class Engine(ABC):
    """Hooks into the core so that a step writes the new θ over the old one.

    Attributes:
        backend: What to pass to the core.
        average: Leaves that each step is to fill with θ̄, while θ and the state are in the cache.
        again: Repeats the last step's arithmetic on whatever its other inputs now hold.
    """

    backend: Backend
    again: Again

    def __init__(self, compiler: Compiler | None) -> None:
        self.compiler = compiler
        self.average: tuple[Any, ...] = ()

    def array(self, tensor: Any) -> Any:
        """A tensor as the core is to see it, without a copy. Anything else as it is."""
        return tensor

    def tensor(self, array: Any) -> Any:
        """The inverse of `array`."""
        return array

    def view(self, tensor: Tensor) -> Any:
        """Like `array`, but even a scalar follows later writes to the tensor."""
        return tensor

    @abstractmethod
    def changed(self, held: Flat, tensors: list[Tensor], scratch: Flat) -> bool:
        """Whether the tensors may differ from `held`. Asking a GPU would make the host wait."""


def key_of(function: Callable[..., Any], args: tuple[Any, ...], arrays: Any) -> tuple[Any, ...]:
    """All that a trace depends on: in one engine, an argument's place fixes its shape."""
    return function, *(x.dtype if isinstance(x, arrays) else x for x in flattened(args, []))
