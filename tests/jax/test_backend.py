"""The forms chosen for XLA's sake give what the plain ones give."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from asdm2 import Config
from asdm2.jax import optimizer
from asdm2.jax._backend import backend_for


def drawn(*shape):
    return jnp.asarray(np.random.default_rng(0).random(shape), jnp.float32)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "shape", [(), (0, 3), (5,), (7, 9), (10_000,), (8209,), (3, 10_000), (9000, 1), (40, 30, 20)]
)
def test_sums(shape, count):
    terms = tuple(drawn(*shape) + i for i in range(count))
    got = jax.jit(backend_for(terms).sums)(terms)
    np.testing.assert_allclose(got, [np.sum(x, dtype=float) for x in terms], rtol=2e-5)


def test_sums_over_long_axes_store_no_term():
    def sums(x):
        shared = 1 / (1 + x * x)
        return backend_for((x,)).sums((shared * x, shared + x))

    x = jax.ShapeDtypeStruct((10_000, 10_000), jnp.float32)
    assert jax.jit(sums).lower(x).compile().memory_analysis().temp_size_in_bytes < x.size


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="about the CPU's compiler")
def test_the_norm_of_many_small_tensors_stores_no_copy_of_them():
    leaves = (jax.ShapeDtypeStruct((200, 250), jnp.float32),) * 20
    norm = jax.jit(lambda x: backend_for(x).dot(x, x)).lower(leaves).compile()
    assert norm.memory_analysis().temp_size_in_bytes < sum(x.size for x in leaves)


def compiled_step(config, params):
    tx = optimizer(config)

    def step(params, state, grads):
        def value_fn(params):
            return sum(jnp.vdot(x * g, x) for x, g in zip(params, grads, strict=True))

        updates, state = tx.update(grads, state, params, value_fn=value_fn, grad=grads)
        return optax.apply_updates(params, updates), state

    state = jax.eval_shape(tx.init, params)
    return jax.jit(step, donate_argnums=(0, 1)).lower(params, state, params).compile().as_text()


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="about the CPU's compiler")
@pytest.mark.parametrize("config", [Config(normalizer="diagonal"), Config.paper("n")])
def test_the_state_is_updated_in_place(config):
    """But for one array: the new θ and φ each need the old of both."""
    program = compiled_step(config, [drawn(40, 50)])
    assert len(re.findall(r"= f32\[40,50\]\S* copy\(", program.partition("ENTRY")[2])) <= 1


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="about the CPU's compiler")
def test_a_sum_over_leaves_is_not_repeated_for_each_leaf():
    def scaled(vector):
        backend = backend_for(vector)
        factor = backend.dot(vector, vector) + backend.largest(vector)
        return [factor * x for x in vector]

    leaves = (drawn(3),) * 20
    compiled = jax.jit(scaled).lower(leaves).compile()
    assert len(re.findall(r" (?:add|maximum)\(", compiled.as_text())) < 10 * len(leaves)
    factor = 20 * np.sum(leaves[0] ** 2) + np.max(leaves[0])
    np.testing.assert_allclose(compiled(leaves)[0], factor * leaves[0], rtol=1e-5)


def test_split():
    stack = drawn(6, 3, 3)
    parts = jax.jit(lambda x: backend_for((x,)).split(x, [1, 3, 2]))(stack)
    for got, expected in zip(parts, np.split(stack, [1, 4]), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_blocks_of_an_odd_width_are_put_back_in_order():
    x, axes = drawn(2, 3, 10, 5), (0, 2, 1, 3)
    np.testing.assert_array_equal(backend_for((x,)).xp.permute_dims(x, axes), x.transpose(axes))
