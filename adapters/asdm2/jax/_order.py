"""An order for a preset's results, in which XLA on a CPU can write each over its old value.

There each array has a pass of its own. Unless every other reader of the old array is known to come
first, XLA copies it. A false dependence on one entry of a reader's result tells it so.
"""

import jax
import jax.numpy as jnp

from asdm2core import State
from asdm2core.tuners.hypergradient import Hypergradients

from ._sums import is_simple
from ._trees import Leaves


def in_place(core: State, theta: Leaves, moves: Leaves) -> State:
    """The same state. φ waits for the caller's θ + move, which XLA takes for the one made here."""
    if not core.phi or jax.default_backend() != "cpu" or not all(map(is_simple, moves)):
        return core
    phi = _after(core.phi, tuple(map(jnp.add, theta, moves)))
    tuner = core.tuner
    if isinstance(tuner, Hypergradients):
        phi = _after(phi, tuner.u)
        pair = tuner.by_step_size, tuner.by_momentum
        first, second = (by._replace(a=_after(by.a, by.c)) for by in pair)
        tuner = tuner._replace(by_step_size=first, by_momentum=second)
    return core._replace(phi=phi, tuner=tuner)


def _after(vector: Leaves, earlier: Leaves) -> Leaves:
    return tuple(_leaf_after(x, y) if x.size else x for x, y in zip(vector, earlier, strict=True))


@jax.jit
def _leaf_after(x: jax.Array, earlier: jax.Array) -> jax.Array:
    return jnp.where(earlier[(0,) * x.ndim] > jnp.inf, 0, x)
