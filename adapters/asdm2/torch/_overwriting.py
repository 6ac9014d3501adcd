"""Writing a step's results over its inputs. Fresh ones would cost more than the arithmetic."""

from collections.abc import Callable
from typing import Any, NamedTuple

from asdm2core import Info, State, averaged

from .._tuples import flattened, mapped


class Storage(NamedTuple):
    """How an engine's arrays are written."""

    writable: Callable[[Any], Any]
    copy: Callable[[Any], Any]
    write: Callable[[Any, Any], Any]  # (target, source)

    def overwriting(
        self, advance: Callable[..., Any], average: Any, theta: Any, state: State, *rest: Any
    ) -> tuple[Any, State, Info]:
        """`advance` in place, with θ̄ written into `average`. What is not writable is made anew.

        An `average` of None means the gradient. As an argument of its own, a compiler would take
        it for other memory.
        """
        average = rest[0].g if average is None else average
        new_theta, new_state, info = advance(theta, state, *rest)
        theta_bar = averaged(new_theta, new_state, backend=rest[-1]) if average else ()
        old = flattened((theta, state, average), [])
        new = flattened((new_theta, new_state, theta_bar), [])
        targets = {id(x) for x in old if self.writable(x)}

        def saved(x: Any) -> Any:
            """A result that is itself an input must be read before anything is overwritten."""
            return self.copy(x) if id(x) in targets else x

        info = mapped(saved, info)
        pairs = zip(old, new, strict=True)
        writes = [(x, saved(y)) for x, y in pairs if id(x) in targets and y is not x]
        for target, source in writes:
            self.write(target, source)
        before = iter(flattened(state, []))

        def current(new: Any) -> Any:
            old = next(before)
            return old if id(old) in targets else new

        return theta, mapped(current, new_state), info
