"""The one door to array-api-compat, and the names that the core gives to its types."""

from typing import Any

from array_api_compat import array_namespace, device, is_array_api_obj, is_numpy_array

__all__ = [
    "Array",
    "Layout",
    "Namespace",
    "Shape",
    "Vector",
    "array_namespace",
    "device",
    "is_array_api_obj",
    "is_numpy_array",
]

type Array = Any
type Namespace = Any
type Shape = tuple[int, ...]
type Vector = tuple[Array, ...]
"""A point or a direction in parameter space: one array for each leaf of θ."""
type Layout = tuple[tuple[Shape, ...], ...]
"""For each leaf, the shapes of the tensors that lie end to end in it."""
