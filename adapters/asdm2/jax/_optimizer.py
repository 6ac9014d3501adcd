"""The optax transformation."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

import asdm2core
from asdm2core import Backend, Config, Info

from ._state import ASDM2State


def optimizer(
    config: Config | None = None, multiplier: Any = 1.0
) -> optax.GradientTransformationExtraArgs:
    """ASDM2, to go last in a chain."""
    settings = Config() if config is None else config
    backend = Backend(xp=jnp, cond=jax.lax.cond)

    def init(params: Any) -> ASDM2State:
        core = asdm2core.init(jax.tree.leaves(params), settings, backend=backend)
        core = core._replace(calls=jnp.zeros((), jnp.int32), starting=jnp.array(core.starting))
        numbers = (jnp.zeros_like(core.gauge.unit) for _ in range(5))
        return ASDM2State(core, Info(*numbers, jnp.array(False), jnp.array(False)))

    def update(
        updates: Any, state: ASDM2State, params: Any, *, value_fn: Any, grad: Any = None, **_: Any
    ) -> tuple[Any, ASDM2State]:
        theta, structure = jax.tree.flatten(params)
        gradient = jax.grad(lambda leaves: value_fn(structure.unflatten(leaves)))
        step = state.core.calls
        new, core, info = asdm2core.step(
            theta,
            state.core,
            settings,
            grad=gradient,
            hvp=lambda point, v: jax.jvp(gradient, (point,), (v,))[1],
            multiplier=multiplier(step) if callable(multiplier) else multiplier,
            gradient=jax.tree.leaves(updates),
            backend=backend,
        )
        moves = [after - before for after, before in zip(new, theta, strict=True)]
        core = core._replace(starting=jnp.asarray(core.starting))
        return structure.unflatten(moves), ASDM2State(core, info)

    return optax.GradientTransformationExtraArgs(init, update)
