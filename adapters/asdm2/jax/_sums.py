"""Sums of all entries, in the forms that XLA on a CPU runs fastest."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from ._trees import Leaves

_LONGEST_SEQUENCE = 8192  # float32 terms that can be added one by one and keep four digits
_CACHED = 2**19  # parameters


def sums_for(theta: Leaves) -> Callable[[Leaves], Leaves]:
    return partial(_sums, cached=sum(x.size for x in theta) <= _CACHED)


def _sums(terms: Leaves, *, cached: bool) -> Leaves:
    """One reduction for all terms. For separate ones, XLA on a CPU stores what they share.

    It adds in sequence, so it goes an axis at a time, and cuts a long one into equal runs.
    """
    first, alone = terms[0], _sum_by_product if cached else jnp.sum
    if len(terms) == 1 or not (is_simple(first) and first.size and first.ndim):
        return tuple(map(alone, terms))
    zeros = (np.zeros((), first.dtype),) * len(terms)
    if first.size <= _LONGEST_SEQUENCE:
        return tuple(jax.lax.reduce(tuple(terms), zeros, _add_each, range(first.ndim)))
    *rest, last = first.shape
    run = next(n for n in range(min(last, _LONGEST_SEQUENCE), 0, -1) if last % n == 0)
    if run == 1 < last:
        return tuple(map(alone, terms))
    shape = first.shape if run == last else (*rest, last // run, run)
    terms = tuple(x.reshape(shape) for x in terms)
    return _sums(jax.lax.reduce(terms, zeros, _add_each, [len(shape) - 1]), cached=cached)


def add(scalars: Leaves) -> jax.Array:
    return jnp.sum(stack(scalars)) if len(scalars) > 1 else scalars[0]


def stack(arrays: Sequence[jax.Array], *, axis: int = 0) -> jax.Array:
    """A stack of scalars is hidden behind a gather, so that its sum or maximum is computed once.

    XLA would make a chain of it, and copy that into the kernels of every leaf that needs it, so
    that compiling took time in the square of the number of leaves.
    """
    if jnp.ndim(arrays[0]):
        return jnp.stack(arrays, axis=axis)
    backwards, order = jnp.stack(arrays[::-1]), np.arange(len(arrays))[::-1]
    return backwards.at[order].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _sum_by_product(term: jax.Array) -> jax.Array:
    """Faster if the whole model fits the cache: XLA stores every leaf's term before it sums any."""
    if is_simple(term) and term.ndim > 1:
        term = term @ jnp.ones(term.shape[-1], term.dtype)
    return jnp.sum(term)


def _add_each(a: Leaves, b: Leaves) -> Leaves:
    return tuple(map(jax.lax.add, a, b))


def is_simple(x: jax.Array) -> bool:
    """Whether an array is traced, and has no sharding in its type that a rewrite must respect."""
    return isinstance(x, jax.core.Tracer) and bool(jax.typeof(x).sharding.mesh.empty)
