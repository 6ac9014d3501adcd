"""Unusual pytrees and dtypes, in JAX's default 32-bit mode."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from asdm2 import Config
from asdm2.jax import averaged, info, optimizer

from .problem import DIAGONAL, assert_equal, batches, jit, loss, run, start, stepper


def types(tree):
    return jax.tree.map(jax.typeof, tree)


@pytest.mark.parametrize("config", [Config(), Config.paper("n")], ids=["default", "paper"])
def test_none_empty_and_mixed_leaves_train_under_strict_promotion(config):
    params = {
        "none": None,
        "nothing": [(), {}],
        "empty": jnp.zeros((0, 3)),
        "scalar": jnp.zeros(()),
        "pair": (jnp.zeros((2, 2), jnp.bfloat16), jnp.zeros(3, jnp.float16)),
    }

    def distance(params, batch):
        return sum(jnp.sum((x.astype(jnp.float32) - 1) ** 2) for x in jax.tree.leaves(params))

    tx = optimizer(config, optax.constant_schedule(jnp.ones((), jnp.bfloat16)))
    with jax.numpy_dtype_promotion("strict"):
        state = tx.init(params)
        result = run(jit(stepper(tx, distance)), params, state, range(400))
        answer = averaged(*result)
    assert types(result) == types((params, state))
    assert types(answer) == types(params)
    assert distance(answer, None) < 0.01 * distance(params, None)
    assert {x.dtype.name for x in jax.tree.leaves(state)} == {"float32", "int32", "bool"}


@pytest.mark.parametrize("cap", [1e-5, 0.01], ids=["below-rounding", "through-zero"])
def test_bfloat16_loses_no_update(cap):
    """The gradient is the same everywhere, so a float32 run shows where θ should be."""
    tx = optimizer(Config(normalizer="diagonal", max_step_size=cap))
    slopes = np.random.default_rng(0).integers(-4, 5, (1000, 64)).astype(np.float32) + 2

    def linear(params, batch):
        return jnp.sum(params.astype(jnp.float32) * batch)

    @jit
    def whole_run(params):
        def step(carry, batch):
            return stepper(tx, linear)(*carry, batch), None

        return jax.lax.scan(step, (params, tx.init(params)), slopes)[0]

    first = jnp.linspace(1, 1.9, 64).astype(jnp.bfloat16)
    narrow, state = whole_run(first)
    wide, _ = whole_run(first.astype(jnp.float32))
    assert narrow.dtype == jnp.bfloat16
    assert np.all(narrow != first) and np.all((narrow < 0) == (cap > 1e-3))
    held = narrow.astype(jnp.float32) + state.core.residual[0]
    # Next to zero, the rounding of that one update passes for a write, and is lost.
    np.testing.assert_allclose(held, wide, rtol=1e-5, atol=max(1e-4, cap / 10))


def test_integer_leaves_can_be_frozen():
    tx = optimizer(DIAGONAL, trainable={"b": True, "w": True, "order": False})
    params = start() | {"order": jnp.arange(4)[::-1]}

    @jit
    def step(params, state, batch):
        def value_fn(params):
            return loss(params, (batch[0][:, params["order"]], batch[1])), "aux"

        grads = jax.grad(lambda p: value_fn(p)[0], allow_int=True)(params)
        updates, state = tx.update(grads, state, params, value_fn=value_fn)
        return optax.apply_updates(params, updates), state

    answer = averaged(*run(step, params, tx.init(params), batches()))
    assert_equal(answer["order"], params["order"])
    assert np.all(answer["b"] != params["b"])


def test_a_bad_batch_is_skipped_and_training_goes_on():
    tx, data = optimizer(), batches()
    step = jit(stepper(tx))
    before = run(step, start(), tx.init(start()), data[:3])
    after = step(*before, (data[3][0], data[3][1] * np.nan))
    assert info(after[1]).skipped
    assert_equal((after[0], averaged(*after)), (before[0], averaged(*before)))
    params, state = run(step, *after, data[4:])
    assert not info(state).skipped
    assert loss(averaged(params, state), data[0]) < loss(before[0], data[0])


def test_a_tree_of_flax_variables_gives_each_leaf_its_setting():
    model = nnx.Linear(3, 2, bias_init=nnx.initializers.ones, rngs=nnx.Rngs(0))
    decay = jax.tree.map(lambda p: 1000.0 * (p.ndim > 1), nnx.state(model, nnx.Param))
    trainer = nnx.Optimizer(model, optimizer(DIAGONAL, weight_decay=decay), wrt=nnx.Param)
    kernel = model.kernel[...]

    def value_fn(params):
        return 1e-3 * jnp.sum(jax.tree.leaves(params)[1])  # the kernel

    trainer.update(model, jax.grad(value_fn)(nnx.state(model, nnx.Param)), value_fn=value_fn)
    assert jnp.all(abs(model.kernel[...]) < abs(kernel))
    assert jnp.all(model.bias[...] == 1)
