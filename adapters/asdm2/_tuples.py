"""The core's arguments and state are nested tuples, which adapters walk without knowing fields."""

from collections.abc import Callable
from typing import Any

from asdm2core._scalars import rebuild


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same tuples and named tuples, with `function` applied to all else."""
    if not isinstance(tree, tuple):
        return function(tree)
    return rebuild(tree, [mapped(function, item) for item in tree])


def flattened(tree: Any, into: list[Any]) -> list[Any]:
    """Append what `mapped` visits, in its order."""
    for item in tree:
        if isinstance(item, tuple):
            flattened(item, into)
        else:
            into.append(item)
    return into
