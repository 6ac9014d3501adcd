"""The default beside Adam at a rate that suits each case, on five seeds."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
import pytest

from asdm2 import Config
from asdm2.jax import averaged, optimizer

from . import hazards

slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "case",
    [
        hazards.a_projection_after_each_step,
        hazards.a_step_into_nan,
        slow(hazards.rarely_used_experts),
        slow(hazards.a_long_tailed_embedding),
        slow(hazards.weight_decay_on_large_targets),
        slow(hazards.two_players),
        slow(hazards.the_target_changes),
    ],
)
def test_the_error_is_near_adams_or_lower(case):
    decay = 0.1 * (case is hazards.weight_decay_on_large_targets)
    rate, momentum = (1e-3, 0.5) if case is hazards.two_players else (1e-2, 0.9)
    runs = optimizer(weight_decay=decay), optax.adamw(rate, momentum, weight_decay=decay)
    ours, adam = (jax.jit(partial(case, tx)) for tx in runs)
    for key in map(jax.random.key, range(5)):
        assert ours(key) <= 1.25 * adam(key)


@pytest.mark.parametrize("config", [Config(), Config.paper("n")], ids=["default", "n"])
def test_complex_parameters_train(config):
    truth, tx = jnp.array([1 + 2j, -1j, 0.5]), optimizer(config)

    def loss(z):
        return jnp.sum(jnp.abs(z - truth) ** 2)

    def step(carry, _):
        z, state = carry
        updates, state = tx.update(jax.grad(loss)(z).conj(), state, z, value_fn=loss)
        return (optax.apply_updates(z, updates), state), None

    z, state = jax.lax.scan(step, (0 * truth, tx.init(0 * truth)), length=600)[0]
    assert loss(z) < 1e-2 and loss(averaged(z, state)) < loss(0 * z) / 2
