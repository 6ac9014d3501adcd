"""The two failures of the printed algorithm that the presets still have. JAX runs them fast."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest

from asdm2.jax import averaged, info, optimizer
from tests.support import each_dtype, each_preset

pytestmark = pytest.mark.slow


def distance_from_one(config, dtype, loss, steps):
    """The largest error of θ̄ after `steps` on `loss(w, key)`, none of which may be skipped."""
    tx = optimizer(config)

    def step(carry, key):
        w, state = carry
        move, state = tx.update(jax.grad(loss)(w, key), state, w, value_fn=lambda w: loss(w, key))
        return (w + move, state), info(state).skipped

    with jax.enable_x64(dtype == "float64"):
        w = jnp.array([0, 0.3, 2.5, -1], dtype)
        end, skipped = jax.lax.scan(
            step, (w, tx.init(w)), jax.random.split(jax.random.key(0), steps)
        )
        assert not skipped.any()
        return float(jnp.abs(averaged(*end) - 1).max())


@pytest.mark.xfail(reason="θ diverges in some runs", raises=AssertionError, strict=False)
@each_preset
@each_dtype
def test_least_squares_for_very_long(config, dtype):
    def loss(w, key):
        z = jax.random.normal(key, (8, 5), w.dtype)
        return jnp.mean((z[:, :4] @ (w - 1) + 0.1 * z[:, 4]) ** 2)

    assert distance_from_one(replace(config, delta=0.005), dtype, loss, 400_000) < 0.01


@pytest.mark.xfail(reason="with no curvature nothing bounds β", raises=AssertionError)
@each_preset
@each_dtype
def test_full_batch_l1_stays_converged(config, dtype):
    assert distance_from_one(config, dtype, lambda w, key: jnp.abs(w - 1).sum(), 50_000) < 0.01
