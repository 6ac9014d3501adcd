"""Nested lists, tuples and dicts of arrays, taken apart and put together again."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any


class Tree:
    """The containers of θ without its arrays. `names` has each array's path, like "theta['w']"."""

    def __init__(self, value: Any, name: str = "theta") -> None:
        self._name, self._type = name, type(value)
        self._keys = list(value) if isinstance(value, Mapping) else None
        self._children: list[Tree] | None = None
        self.names = [name]
        if isinstance(value, Mapping | list | tuple):
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            self._children = [Tree(item, f"{name}[{key!r}]") for key, item in items]
            self.names = [path for child in self._children for path in child.names]
        # A container of arrays alone is handled whole, which matters when it holds hundreds.
        self._flat = all(child._children is None for child in self._children or ())

    def leaves(self, value: Any, source: str) -> list[Any]:
        """What `value` holds in the places of the arrays. Errors blame `source`."""
        if self._children is None:
            return [value]
        items = self._items(value, source)
        if self._flat:
            return items
        pairs = zip(self._children, items, strict=True)
        return [leaf for child, item in pairs for leaf in child.leaves(item, source)]

    def spread(self, value: Any, source: str) -> list[Any]:
        """Like `leaves`, but one value may stand for all that a container holds."""
        if self._children is None or not isinstance(value, Mapping | list | tuple):
            return [value] * len(self.names)
        pairs = zip(self._children, self._items(value, source), strict=True)
        return [leaf for child, item in pairs for leaf in child.spread(item, source)]

    def build(self, leaves: Sequence[Any]) -> Any:
        """The inverse of `leaves`."""
        return self._built(iter(leaves))

    def _built(self, leaves: Iterator[Any]) -> Any:
        if self._children is None:
            return next(leaves)
        if self._flat:
            items = list(islice(leaves, len(self._children)))
        else:
            items = [child._built(leaves) for child in self._children]
        if self._keys is not None:
            return dict(zip(self._keys, items, strict=True))
        return self._type(*items) if hasattr(self._type, "_fields") else self._type(items)

    def _items(self, value: Any, source: str) -> list[Any]:
        keys, count = self._keys, len(self._children or ())
        fits = isinstance(value, list | tuple if keys is None else Mapping)
        if not fits:
            wanted = f"a list or tuple of {count}" if keys is None else f"a dict with keys {keys}"
            raise TypeError(
                f"{source} gave a {type(value).__name__} for {self._name}. Give {wanted}, like "
                "theta, and nothing else (not the loss)."
            )
        if keys is None:
            if len(value) != count:
                raise ValueError(
                    f"{source} gave {len(value)} items for {self._name}, which has {count}. "
                    "Give one for each."
                )
            return list(value)
        if set(value) != set(keys):
            raise ValueError(
                f"{source} gave the keys {list(value)} for {self._name}, which has {keys}. "
                "Give one entry for each."
            )
        return [value[key] for key in keys]
