"""Choices and safe arithmetic that stay on the device and trace on every backend."""

from typing import Any

from ._compat import Array, Namespace


def rebuild(like: Any, items: Any) -> Any:
    """A tuple or named tuple of the same type as `like`."""
    return type(like)(*items) if hasattr(like, "_fields") else tuple(items)


def choose[T](xp: Namespace, condition: Any, if_true: T, if_false: T) -> T:
    """`where` over nested tuples of arrays."""
    if isinstance(condition, bool):
        return if_true if condition else if_false
    result: T
    if isinstance(if_true, tuple) and isinstance(if_false, tuple):
        pairs = zip(if_true, if_false, strict=True)
        result = rebuild(if_true, [choose(xp, condition, a, b) for a, b in pairs])
    elif if_true is if_false:
        result = if_true
    else:
        result = xp.where(condition, if_true, if_false)
    return result


# Not every compiler traces `minimum` and `maximum` with a Python scalar, hence `where`.
def at_most(xp: Namespace, x: Array, bound: Array) -> Array:
    return xp.where(x > bound, bound, x)


def at_least(xp: Namespace, x: Array, bound: Array) -> Array:
    return xp.where(x < bound, bound, x)


def between(xp: Namespace, x: Array, low: Array, high: Array) -> Array:
    return at_most(xp, at_least(xp, x, low), high)


def ratio(xp: Namespace, top: Array, bottom: Array, otherwise: Array) -> Array:
    """`top / bottom`, or `otherwise` where `bottom` is not positive."""
    known = bottom > 0
    return xp.where(known, top / xp.where(known, bottom, 1.0), otherwise)


def mix(weight: Array, old: Array, new: Array) -> Array:
    """One step of a running average, (26)."""
    return weight * old + (1 - weight) * new
