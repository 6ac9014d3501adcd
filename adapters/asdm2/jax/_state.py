"""The state as a pytree, and what can be read from it or done to it between steps."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import asdm2core
from asdm2core import Config, Info, State, map_state
from asdm2core._state import like_theta

from ._backend import backend_for, is_traced
from ._devices import place
from ._trees import Leaves, Path, Tree, by_path, only, pick, replaced


class ASDM2State(NamedTuple):
    """The optimizer's state. It holds only arrays, so Orbax and Flax can save it as it is.

    Each vector in `core` is a tree like the parameters, with None for those that are not trained.
    """

    core: State
    info: Info
    config: Any  # the `fingerprint` of the settings


def fingerprint(config: Config) -> int:
    return zlib.crc32(repr(config).encode()) // 2  # fits an int32


def paths_of(state: ASDM2State) -> list[Path]:
    """Where the trained leaves are among the parameters."""
    return list(by_path(like_theta(state.core)[0]))


def wrap(
    core: State, used: Info | None, config: Config, params: Tree, theta: dict[Path, jax.Array]
) -> ASDM2State:
    """The core's state as a pytree whose types, shapes and devices never change in a run."""
    blank = Info._make([core.gauge.unit * 0] * 5 + [False] * 2)
    # Copies, since two fields that share a buffer cannot be donated.
    others = jax.tree.map(jnp.array, (used or blank, np.int32(fingerprint(config))))
    core = core._replace(
        calls=jnp.asarray(core.calls, jnp.int32), starting=jnp.array(core.starting)
    )
    core, others = place(core, others, tuple(theta.values()), fresh=used is None)

    def as_tree(vector: Leaves) -> tuple[Tree]:
        leaves = {path: x for path, x in zip(theta, vector, strict=True) if x is not None}
        return (only(params, leaves) if leaves else None,)

    return ASDM2State(map_state(core, as_tree, tuple), *others)


def unwrap(state: ASDM2State) -> State:
    """The inverse of `wrap`. Outside a trace the host picks each branch, so nothing compiles."""
    paths = paths_of(state)

    def as_tuple(vector: Any) -> Any:
        leaves = by_path(vector[0])
        return tuple(leaves.get(path) for path in paths)

    core: State = _bare(map_state(state.core, as_tuple, tuple))
    if is_traced((core.calls, core.starting)) or core.calls.ndim:
        return core
    return core._replace(calls=int(core.calls), starting=bool(core.starting))


def _bare(tree: Any) -> Any:
    """JAX arrays, in place of Flax's Variables or of the NumPy arrays that a restore may give."""
    return jax.tree.map(
        lambda node: jnp.asarray(jax.tree.leaves(node)[0]),
        tree,
        is_leaf=lambda node: not isinstance(node, tuple | None),
    )


def _is_ours(node: Any) -> bool:
    return isinstance(node, ASDM2State)


def find_all(state: Any) -> list[ASDM2State]:
    """Our states inside that of a chain or any other wrapper."""
    found = list(filter(_is_ours, jax.tree.leaves(state, is_leaf=_is_ours)))
    if not found:
        raise TypeError(
            f"state is a {type(state).__name__} with no state of ASDM2 in it. Pass what the "
            "optimizer's init or update gave; restore a checkpoint into a target made by init."
        )
    return found


def find(state: Any) -> ASDM2State:
    first, *others = find_all(state)
    if others:
        raise ValueError(
            f"state holds {1 + len(others)} ASDM2 optimizers. Pass the part for one of them, such "
            "as state.inner_states[label] under optax.partition."
        )
    return first


def map_ours(function: Callable[[ASDM2State], ASDM2State], state: Any) -> Any:
    return jax.tree.map(lambda x: function(x) if _is_ours(x) else x, state, is_leaf=_is_ours)


def averaged(params: Tree, state: Any) -> Tree:
    """θ̄, the running average of the parameters. It is the presets' answer. Go on training `params`.

    `state` may be that of a chain. Leaves that ASDM2 does not train come back as they are.
    """
    for ours in find_all(state):
        paths = paths_of(ours)
        theta = pick("params", params, paths)
        means = asdm2core.averaged(theta, unwrap(ours), backend=backend_for(theta))
        params = replaced(params, dict(zip(paths, means, strict=True)))
    return params


def info(state: Any) -> Info:
    """What the last step used, as scalars on the device; zeros before the first step."""
    used: Info = _bare(find(state).info)
    return used


def freeze(state: Any) -> Any:
    """Stop tuning: later steps keep the step size, and never call `value_fn`.

    The new state is smaller, so call this outside `jit`; the step then compiles once more.
    """
    if is_traced(find_all(state)):
        raise TypeError("freeze changes the structure of the state. Call it outside jit and scan.")

    def frozen(ours: ASDM2State) -> ASDM2State:
        return ours._replace(core=ours.core._replace(tuner=asdm2core.freeze(unwrap(ours)).tuner))

    return map_ours(frozen, state)
