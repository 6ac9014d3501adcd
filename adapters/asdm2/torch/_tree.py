"""The tensors in the core's nested tuples."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from .._tuples import mapped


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
