"""The hooks through which the core's one step becomes a JAX program."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap

from asdm2core import Backend

from ._devices import gathered, resharded
from ._sums import add, stack, sums_for
from ._trees import Leaves


def backend_for(theta: Leaves, *, normalizes_once: bool = False) -> Backend:
    return Backend(
        xp=_Dividing() if normalizes_once else _Namespace(),
        cond=_cond,
        fold=_fold,
        sums=sums_for(theta),
        add=add,
        split=_split,
        entry=_entry,
        constant=lambda _, numbers, on: jnp.asarray(numbers, on["dtype"]),
        whole=lambda _, leaf: gathered(leaf),
        share=lambda i, leaf: resharded(leaf, theta[i]),
    )


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def astype(x: jax.Array, dtype: Any) -> jax.Array:
    """A cast that really rounds. XLA drops a plain one that is followed by a cast back."""
    if all(jnp.issubdtype(kind, jnp.floating) for kind in (x.dtype, dtype)):
        wide, narrow = map(jnp.finfo, (x.dtype, dtype))
        if narrow.nmant < wide.nmant:
            x = jax.lax.reduce_precision(x, wide.nexp, narrow.nmant)
    return x.astype(dtype)


class _Namespace:
    """`jax.numpy`, with casts that round and with new arrays left for `place` to put."""

    astype = staticmethod(astype)
    stack = staticmethod(stack)

    @staticmethod
    def asarray(value: Any, *, device: Any = None, **options: Any) -> jax.Array:
        """Into shards at once, as the whole may not fit one device."""
        sharding = device if isinstance(device, jax.sharding.Sharding) else None
        return jnp.asarray(value, device=sharding, **options)

    @staticmethod
    def permute_dims(x: jax.Array, axes: tuple[int, ...]) -> jax.Array:
        """XLA on a CPU would fuse a transpose into each reader, and not vectorize odd rows."""
        if axes == (0, 2, 1, 3) and 1 < x.shape[1] <= min(32, x.shape[2] // 2) and x.shape[3] % 8:
            return jnp.stack(jnp.unstack(x, axis=1), axis=2)
        return jnp.permute_dims(x, axes)

    def __getattr__(self, name: str) -> Any:
        function = getattr(jnp, name)
        if name in ("eye", "full", "ones", "zeros"):
            # The "device" of a sharded array is its sharding, which fits no other shape.
            return lambda *args, device=None, **options: function(*args, **options)
        return function


class _Dividing(_Namespace):
    """XLA turns x / sqrt(a) into a product, and stores the factor. One quotient is less to read."""

    @staticmethod
    def sqrt(x: jax.Array) -> jax.Array:
        return jnp.abs(jnp.sqrt(x))


@contextmanager
def _numerics(precision: str | None, rank_promotion: str) -> Iterator[None]:
    with jax.default_matmul_precision(precision), jax.numpy_rank_promotion(rank_promotion):
        yield


def core_numerics() -> AbstractContextManager[None]:
    """Products in true float32: in TF32 or bfloat16 the normalizer's inverse roots fall apart."""
    return _numerics("highest", "allow")


def current_numerics() -> Callable[[], AbstractContextManager[None]]:
    """A way back to the settings now in force, for the user's loss."""
    now = jax.config.values
    return partial(_numerics, now["jax_default_matmul_precision"], now["jax_numpy_rank_promotion"])


def _fold(body: Callable[[Any, Any], Any], value: Any, numbers: Sequence[float]) -> Any:
    if not is_traced(value):
        return reduce(body, numbers, value)
    steps = jnp.asarray(numbers, jax.tree.leaves(value)[0].dtype)
    return jax.lax.scan(lambda value, x: (body(value, x), None), value, steps)[0]


def _split(stack: jax.Array, counts: Sequence[int]) -> Leaves:
    """Gathers of one length share a kernel, whereas XLA compiles one for each slice."""
    size = stack.shape[-1]
    rows = np.split(np.arange(sum(counts) * size), np.cumsum(counts)[:-1] * size)
    table = stack.reshape(-1, size).at
    parts = (table[x].get(mode="promise_in_bounds", wrap_negative_indices=False) for x in rows)
    return tuple(part.reshape(-1, size, size) for part in parts)


def _entry(vector: jax.Array, index: int) -> jax.Array:
    """A gather again, of two entries because XLA would turn one of one into a slice."""
    pair = np.array([index, index - 1]) % len(vector)
    return vector.at[pair].get(mode="promise_in_bounds", wrap_negative_indices=False)[0]


def _cond(predicate: jax.Array, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`lax.cond` that still branches under `vmap`, where that would run both sides every step."""
    if not is_traced(predicate):
        return if_true() if predicate else if_false()

    def rare() -> Any:
        return jax.tree.map(partial(jnp.where, _in_this_run(predicate)), if_true(), if_false())

    return jax.lax.cond(_in_any_run(predicate), rare, if_false)


@custom_vmap
def _in_any_run(predicate: jax.Array) -> jax.Array:
    return predicate


@_in_any_run.def_vmap
def _(size: int, batched: list[bool], predicate: jax.Array) -> tuple[jax.Array, bool]:
    return _in_any_run(jnp.any(predicate)), False


@custom_vmap
def _in_this_run(predicate: jax.Array) -> jax.Array:
    """Given that it holds in some run. With one run that is a constant, which XLA folds away."""
    return jnp.ones_like(predicate)


@_in_this_run.def_vmap
def _(size: int, batched: list[bool], predicate: jax.Array) -> tuple[jax.Array, bool]:
    return predicate, batched[0]
