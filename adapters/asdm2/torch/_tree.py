"""The core's state is nested tuples, and the adapter walks it without knowing its fields."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same tuples and named tuples, with `function` applied to all else."""
    if not isinstance(tree, tuple):
        return function(tree)
    items = [mapped(function, item) for item in tree]
    return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)


def flattened(tree: Any, into: list[Any]) -> list[Any]:
    """Append what `mapped` visits, in its order."""
    for item in tree:
        if isinstance(item, tuple):
            flattened(item, into)
        else:
            into.append(item)
    return into


def vectors(tree: Any, path: str = "") -> Iterator[tuple[str, tuple[Any, ...]]]:
    """The plain tuples, which hold arrays by parameter, under the names that checkpoints use."""
    if hasattr(tree, "_fields"):
        for name, item in zip(tree._fields, tree, strict=True):
            yield from vectors(item, f"{path}.{name}")
    elif isinstance(tree, tuple):
        yield path[1:], tree


def filled(tree: Any, tensors: Iterator[Tensor] | None) -> Any:
    """The tree with other tensors. None leaves a mark for each, which can be filled in later."""

    def fill(leaf: Any) -> Any:
        if leaf is Tensor or isinstance(leaf, Tensor):
            return Tensor if tensors is None else next(tensors)
        return leaf

    return mapped(fill, tree)
