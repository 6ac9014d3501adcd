"""Between pytrees and the flat tuples that the core takes.

Leaves are matched by path and not by structure, because one model appears in several structures:
with None or optax's placeholders for the leaves that are not trained, and in Flax NNX with and
without a Variable around each array.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._complex import as_complex, as_real, is_complex

Tree = Any
Path = str
Leaves = tuple[jax.Array, ...]


def _name(keys: Sequence[Any]) -> Path:
    """A Flax Variable adds `.value` to the path of its array."""
    return re.sub(r"(\.value)+$", "", jax.tree_util.keystr(tuple(keys)))


def by_path(tree: Tree) -> dict[Path, Any]:
    """The leaves in their usual order, under names like `['layer']['w']`."""
    return {_name(keys): leaf for keys, leaf in jax.tree.leaves_with_path(tree)}


def pick(name: str, tree: Tree, paths: Iterable[Path]) -> Leaves:
    """The arrays at `paths`, complex ones as pairs. `name` is what the caller calls the tree."""
    found, arrays = by_path(tree), []
    for path in paths:
        if path not in found:
            raise ValueError(
                f"{name} has no leaf {name}{path}, which the optimizer trains. Pass a tree with "
                "the structure of the parameters that went to init."
            )
        if not isinstance(found[path], jax.Array | np.ndarray | np.generic | float | int):
            raise TypeError(
                f"{name}{path} is a {type(found[path]).__name__}, not a JAX array. Convert it with "
                "jnp.asarray, or leave it out with optimizer(trainable=...) or equinox.filter."
            )
        arrays.append(as_real(jnp.asarray(found[path])))
    return tuple(arrays)


def replaced(tree: Tree, leaves: Mapping[Path, Any]) -> Tree:
    """`tree` with new leaves at some paths. It undoes `pick`."""

    def leaf(keys: Sequence[Any], old: Any) -> Any:
        new = leaves.get(_name(keys))
        return old if new is None else as_complex(new) if is_complex(old) else new

    return jax.tree.map_with_path(leaf, tree)


def only(tree: Tree, leaves: Mapping[Path, Any]) -> Tree:
    """`tree` with new leaves at some paths, and None at all others."""
    return jax.tree.map_with_path(lambda keys, _: leaves.get(_name(keys)), tree)


def spread(name: str, prefix: Tree, params: Tree) -> dict[Path, Any]:
    """Each parameter's value, from one for all or one for each subtree; None where it has none."""
    given, values, used = by_path(prefix), {}, set()
    # An empty node, such as None, needs no value but may have one.
    for keys, node in jax.tree.leaves_with_path(params, is_leaf=_is_empty):
        above = (_name(keys[:depth]) for depth in range(len(keys) + 1))
        if (owner := next(filter(given.__contains__, above), None)) is not None:
            used.add(owner)
        if not _is_empty(node):
            values[_name(keys)] = None if owner is None else given[owner]
    if extra := [path for path in given if path not in used]:
        raise ValueError(
            f"{name} does not fit the parameters, which have nothing at {extra[0]}. Pass one "
            "value, or a tree with their structure in which one value may stand for a subtree."
        )
    return values


def _is_empty(node: Tree) -> bool:
    return not jax.tree.leaves(node)


def trained(params: Tree, trainable: Tree) -> dict[Path, jax.Array]:
    """The parameters that `trainable` selects."""
    if trainable is None:
        trainable = True
    # An Equinox module of flags is callable too, but it is not a leaf.
    elif callable(trainable) and jax.tree_util.all_leaves([trainable]):
        trainable = trainable(params)
    flags = spread("trainable", trainable, params)
    for path, flag in flags.items():
        if not isinstance(flag, bool | np.bool_):
            raise TypeError(f"trainable gives {flag!r} for params{path}. Give True or False.")
    paths = [path for path, flag in flags.items() if flag]
    if not paths:
        raise ValueError("There is nothing to train: params is empty, or trainable is all False.")
    theta = dict(zip(paths, pick("params", params, paths), strict=True))
    for path, leaf in theta.items():
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            raise TypeError(
                f"params{path} has dtype {leaf.dtype}, and only floating-point parameters "
                "can be trained. Cast it, or freeze it with optimizer(trainable=...)."
            )
    return theta
