"""The forms chosen for XLA's sake give what the plain ones give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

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


def test_split():
    stack = drawn(6, 3, 3)
    parts = jax.jit(lambda x: backend_for((x,)).split(x, [1, 3, 2]))(stack)
    for got, expected in zip(parts, np.split(stack, [1, 4]), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_blocks_of_an_odd_width_are_put_back_in_order():
    x, axes = drawn(2, 3, 10, 5), (0, 2, 1, 3)
    np.testing.assert_array_equal(backend_for((x,)).xp.permute_dims(x, axes), x.transpose(axes))
