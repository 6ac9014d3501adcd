"""Where the state lives, and how measurements are combined over devices."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from asdm2core import State, map_state

from ._trees import Leaves

Axes = tuple[Hashable, ...]


def gathered(x: jax.Array) -> jax.Array:
    """On explicit mesh axes, a sharded matrix cannot be cut into blocks. XLA sees to the others."""
    mesh = jax.typeof(x).sharding.mesh
    return _reshard(x, NamedSharding(mesh, PartitionSpec())) if mesh.explicit_axes else x


def resharded(x: jax.Array, like: jax.Array) -> jax.Array:
    sharding = jax.typeof(like).sharding
    return _reshard(x, sharding) if sharding.mesh.explicit_axes else x


def _reshard(x: jax.Array, sharding: NamedSharding) -> jax.Array:
    # Outside a trace, the abstract mesh of a type does not say which devices are meant.
    if not isinstance(x, jax.core.Tracer) and isinstance(x.sharding, NamedSharding):
        sharding = x.sharding.update(spec=sharding.spec)
    result: jax.Array = jax.sharding.reshard(x, sharding)
    return result


def place(core: State, others: Any, theta: Leaves, *, fresh: bool) -> tuple[State, Any]:
    """Put each vector of the state where θ is, and a copy of all else on each of θ's devices.

    A step then returns its state as it took it, so that it compiles once and can reuse buffers.
    """
    movers = _movers(theta, fresh)
    if movers is None:
        return core, others
    beside, everywhere = movers
    vectors: list[Leaves] = []

    def set_aside(vector: Leaves) -> Any:
        pairs = zip(vector, theta, strict=True)
        vectors.append(tuple(x if x is None else beside(x, like) for x, like in pairs))
        return (None,)

    core, others = jax.tree.map(everywhere, (map_state(core, set_aside, tuple), others))
    return map_state(core, lambda _: vectors.pop(0), tuple), others


def _tied(x: jax.Array, like: jax.Array) -> jax.Array:
    """`x`, made to depend on `like`. XLA shards alike only what is computed together."""
    return jnp.where(like > jnp.inf, like.astype(x.dtype), x)


def _movers(
    theta: Leaves, fresh: bool
) -> tuple[Callable[[Any, Any], Any], Callable[[Any], Any]] | None:
    if any(isinstance(x, jax.core.Tracer) for x in theta):
        meshes = (jax.typeof(x).sharding.mesh for x in theta)
        mesh = next((mesh for mesh in meshes if not mesh.empty), None)
        if mesh is None or mesh.manual_axes:
            return None
        whole = NamedSharding(mesh, PartitionSpec())
        if not mesh.auto_axes:
            return resharded, lambda x: jax.sharding.reshard(x, whole)
        constrained = partial(jax.lax.with_sharding_constraint, shardings=whole)
        return _tied if fresh else lambda x, _: x, constrained
    # Committing the state beside uncommitted parameters would cost a second compilation.
    home = next((x.sharding for x in theta if x.committed), None)
    if home is None:
        return None

    def everywhere(x: jax.Array) -> Any:
        if not isinstance(home, NamedSharding):
            return jax.device_put(x, home)
        # Spelled as jit will spell it: its cache tells P() from P(None).
        spec = PartitionSpec(*[None] * x.ndim) if home.mesh.explicit_axes else PartitionSpec()
        return jax.device_put(x, home.update(spec=spec))

    def beside(x: jax.Array, like: jax.Array) -> Any:
        return jax.device_put(x, like.sharding) if like.committed else everywhere(x)

    return beside, everywhere


def varying(tree: Any) -> set[Hashable]:
    """The axes of `shard_map` along which JAX knows these arrays to differ between devices."""
    types = (jax.typeof(x).manual_axis_type for x in jax.tree.leaves(tree))
    return {axis for kind in types for axis in kind.varying}


def unchecked_axes() -> Axes:
    """The axes of `pmap`, or of `shard_map(check_vma=False)`, where JAX knows nothing of that."""
    manual = jax.sharding.get_abstract_mesh().manual_axes
    return tuple(axis for axis in manual if not varying(jax.lax.axis_index(axis)))


def check_data_parallel(theta: Leaves, grads: Leaves, axes: Axes | None) -> None:
    """Refuse a use under `shard_map` or `pmap` in which the devices' states would drift apart."""
    if split := varying(theta):
        raise ValueError(
            f"params differ between devices along {split}, but ASDM2 needs sums over all of them. "
            "Keep them replicated under shard_map, or call update outside it: jit handles "
            "sharded parameters."
        )
    if split := varying(grads):
        raise ValueError(
            f"grads differ between devices along {split}. Average them with jax.lax.pmean first."
        )
    if axes is None and unchecked_axes():
        raise ValueError(
            "Under pmap or shard_map(check_vma=False), ASDM2 cannot tell whether the devices share "
            "a model. Pass optimizer(axis_name=...) with the axes that split the batch, or "
            "axis_name=() if each device trains a model of its own."
        )
