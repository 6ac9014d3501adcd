"""The scalars of a state, kept in two arrays.

A jitted call pays for each array that goes in or out. On a small model, a few dozen more cost
as much as the gradient.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_FLAGS = {"starting", "measured", "skipped"}
_WHOLE = _FLAGS | {"calls", "t", "outliers", "started", "config"}


class Scalars(NamedTuple):
    real: jax.Array
    whole: jax.Array


def packed(tree: Any) -> tuple[Any, Scalars]:
    """Nested named tuples with None in place of their scalars, and those scalars."""
    real, whole = [], []

    def take(name: str, value: Any) -> None:
        if name in _WHOLE:
            whole.append(jnp.asarray(value, jnp.int32))
        else:
            real.append(value)

    return _mapped(take, tree), Scalars(jnp.stack(real, axis=-1), jnp.stack(whole, axis=-1))


def unpacked(hollow: Any, scalars: Scalars) -> Any:
    """The inverse. Outside `vmap`, its axes come before that of the scalars."""
    real, whole = (iter(jnp.unstack(x, axis=-1)) for x in scalars)

    def give(name: str, _: None) -> jax.Array:
        value = next(whole if name in _WHOLE else real)
        return value != 0 if name in _FLAGS else value

    return _mapped(give, hollow)


def _mapped(function: Callable[[str, Any], Any], node: Any, name: str = "") -> Any:
    if hasattr(node, "_fields"):
        fields = zip(node._fields, node, strict=True)
        return type(node)(*(_mapped(function, item, field) for field, item in fields))
    # Plain tuples hold the vectors, and the tuner is None once frozen.
    is_scalar = not isinstance(node, tuple) and name not in ("shares", "table", "tuner")
    return function(name, node) if is_scalar else node
