"""Checks of what callers pass in. Those of a step read shapes and types, never values."""

import math
from collections.abc import Sequence
from typing import Any

from ._backend import Backend
from ._compat import (
    Array,
    Namespace,
    Vector,
    array_namespace,
    device,
    is_array_api_obj,
    is_numpy_array,
)
from ._config import Config

MISFIT = "It is damaged or was saved for other parameters: load it into the model that it is from."


def leaves_of(theta: Any) -> Vector:
    """θ as a tuple of arrays."""
    leaves = tuple(theta) if isinstance(theta, Sequence) else (theta,)
    if not leaves:
        raise ValueError("theta is empty. Pass an array, or a sequence of at least one array.")
    for leaf in leaves:
        if not is_array_api_obj(leaf):
            raise TypeError(
                f"theta must be an array or a flat sequence of arrays, but it holds a "
                f"{type(leaf).__name__}. Convert numbers with asarray, and flatten containers."
            )
    return leaves


def shaped_like(theta: Any, leaves: Vector) -> Any:
    """Leaves in the container that the caller used for θ."""
    if isinstance(theta, Sequence):
        return list(leaves) if isinstance(theta, list) else tuple(leaves)
    return leaves[0]


def check_config(config: Any) -> None:
    if not isinstance(config, Config):
        raise TypeError(
            f"config must be a Config, not a {type(config).__name__}. Pass Config() or "
            "Config.paper('n'); there is no learning rate to give."
        )


def check_parameters(theta: Vector, backend: Backend) -> None:
    for i, leaf in enumerate(theta):
        _check_library(f"theta[{i}]", leaf, theta[0])
        if not backend.xp.isdtype(leaf.dtype, "real floating"):
            raise TypeError(
                f"theta[{i}] has dtype {leaf.dtype}, and only real floating-point parameters can "
                "be trained. Cast it to float32 or float64, or leave it out of theta."
            )
    if not backend.size():
        raise ValueError("theta has no entries. Pass at least one array that is not empty.")


def check_fit(theta: Vector, stored: Vector) -> None:
    shapes, expected = [tuple(x.shape) for x in theta], [tuple(x.shape) for x in stored]
    if shapes != expected:
        raise ValueError(
            f"state was made for parameters of shapes {expected}, but theta has {shapes}. "
            "Pass the theta that belongs to it, or call init(theta, config) for a new state."
        )
    _check_library("theta", theta[0], stored[0])


def check_precision(theta: Vector, stored: Vector, residual: Vector) -> None:
    """A leaf is as wide as the state, unless the state keeps a residual for it."""
    for i, (leaf, like, lost) in enumerate(zip(theta, stored, residual, strict=True)):
        if (leaf.dtype == like.dtype) != (lost is None):
            raise TypeError(
                f"theta[{i}] has dtype {leaf.dtype}, and the {like.dtype} state was made for "
                "another. Cast theta before init, or move the state with export_state and "
                "import_state."
            )


def check_callable(grad: Any) -> None:
    if not callable(grad):
        raise TypeError(
            f"grad must be a function of the parameters, not a {type(grad).__name__}. Pass "
            "`lambda theta: gradient(theta, batch)`. Only the default can do with a finished "
            "gradient, as `gradient=`: the paper's presets need others too."
        )


def checked_vector(name: str, value: Any, theta: Any, leaves: Vector, backend: Backend) -> Vector:
    """What a callable returned, as leaves, if it has θ's structure, shapes and library."""
    if isinstance(value, Sequence) != isinstance(theta, Sequence) or value is None:
        wanted = (
            f"a sequence of {len(leaves)} arrays" if isinstance(theta, Sequence) else "an array"
        )
        raise TypeError(
            f"{name} gave a {type(value).__name__}. It must give {wanted}, like theta, and "
            "nothing else (not the loss)."
        )
    parts = tuple(value) if isinstance(value, Sequence) else (value,)
    if len(parts) != len(leaves):
        raise ValueError(
            f"{name} gave {len(parts)} arrays, but theta has {len(leaves)}. Give one for each."
        )
    for i, (part, leaf) in enumerate(zip(parts, leaves, strict=True)):
        if type(part) is not type(leaf):
            _check_library(f"{name}'s result for theta[{i}]", part, leaf)
        if part.shape != leaf.shape:
            raise ValueError(
                f"{name} gave shape {tuple(part.shape)} for theta[{i}], which has shape "
                f"{tuple(leaf.shape)}. Give an array of the parameter's own shape."
            )
        if part.dtype != leaf.dtype and not backend.xp.isdtype(part.dtype, "real floating"):
            raise TypeError(
                f"{name} gave dtype {part.dtype} for theta[{i}]. Give real floating-point values."
            )
    return parts


def _check_library(name: str, value: Any, like: Array) -> None:
    if not is_array_api_obj(value) or array_namespace(value) is not array_namespace(like):
        raise TypeError(
            f"{name} is a {_type_name(value)}, where a {_type_name(like)} is needed. "
            f"Keep all arrays in one library, on {device(like)}."
        )


def _type_name(value: Any) -> str:
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


def converted(xp: Namespace, name: str, value: Any, like: Any) -> Array:
    """A copy of a saved value on the library, device and dtype of `like`, which it must fit."""
    if value is None or isinstance(value, str):
        raise ValueError(f"The checkpoint's {name!r} is {value!r:.40}. It is damaged.")
    if isinstance(like, int):
        return type(like)(value)
    if is_array_api_obj(value) and not is_numpy_array(value) and array_namespace(value) is not xp:
        value = xp.from_dlpack(value)
    array = xp.asarray(value, dtype=like.dtype, device=device(like), copy=True)
    if array.shape != like.shape:
        raise ValueError(
            f"The checkpoint's {name!r} has shape {tuple(array.shape)}, but theta needs "
            f"{tuple(like.shape)}. {MISFIT}"
        )
    if math.prod(array.shape) and not xp.all(xp.isfinite(array)):
        raise ValueError(
            f"The checkpoint's {name!r} is not finite in {like.dtype}. It is damaged, or needs "
            "the wider dtype that it was saved in."
        )
    return array
