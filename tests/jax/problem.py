"""A small regression, a training loop over it, and the same run through the core on NumPy."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

import asdm2core
from asdm2 import Config

STEPS = 60  # enough for steps of every kind: plain, observing, and refreshing the normalizer
DIAGONAL = Config(
    normalizer="diagonal"
)  # compiles faster, where the normalizer is beside the point

# LLVM's optimizer takes most of the time to compile, and these programs run for microseconds.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def start(seed=0):
    random = np.random.default_rng(seed)
    return {"b": jnp.asarray(random.normal(size=4)), "w": jnp.asarray(random.normal(size=(4, 4)))}


def batches(steps=STEPS, seed=1):
    x = np.random.default_rng(seed).normal(size=(steps, 8, 4))
    return [(rows, np.sin(rows[:, ::-1]) + 0.5) for rows in x]


def stacked(trees):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def loss(params, batch):
    x, y = batch
    return jnp.mean((jnp.tanh(x @ params["w"]) + params["b"] - y) ** 2)


def stepper(tx, loss=loss, extra=lambda params, grads: {}):
    """A training step as the manual writes it."""

    def step(params, state, batch):
        value_fn = partial(loss, batch=batch)
        grads = jax.grad(value_fn)(params)
        updates, state = tx.update(grads, state, params, value_fn=value_fn, **extra(params, grads))
        return optax.apply_updates(params, updates), state

    return step


def run(step, params, state, data):
    for batch in data:
        params, state = step(params, state, batch)
    return params, state


def train(tx, loss=loss, params=None, **options):
    params = start() if params is None else params
    return run(jit(stepper(tx, loss, **options)), params, tx.init(params), batches())


_gradient = jit(jax.grad(loss))
_product = jit(lambda p, v, batch: jax.jvp(lambda p: jax.grad(loss)(p, batch), (p,), (v,))[1])


@cache
def reference(config, *, names="bw", exact=True, clip=None, scales=None, seed=0, frozen_at=None):
    """θ, θ̄ and the last `info` from the core on NumPy. It trains the leaves in `names`."""
    fixed = start(seed)

    def tree(leaves, others=fixed):
        return others | dict(zip(names, leaves, strict=True))

    def leaves(tree):
        return [np.asarray(tree[name]) for name in names]

    def grad(batch, theta):
        return leaves(_gradient(tree(theta), batch))

    def hvp(batch, theta, v):
        return leaves(_product(tree(theta), tree(v, optax.tree.zeros_like(fixed)), batch))

    theta = leaves(fixed)
    state = asdm2core.init(theta, config)
    for count, batch in enumerate(batches()):
        state = asdm2core.freeze(state) if count == frozen_at else state
        theta, state, used = asdm2core.step(
            theta,
            state,
            config,
            grad=partial(grad, batch),
            hvp=partial(hvp, batch) if exact else None,
            gradient=clip and [np.clip(g, -clip, clip) for g in grad(batch, theta)],
            **(scales(count) if scales else {}),
        )
    assert not np.allclose(theta[0], leaves(fixed)[0], atol=1e-5), "the reference never moved"
    return tree(theta), tree(asdm2core.averaged(theta, state)), used


def assert_close(actual, expected, tolerance=1e-8):
    check = partial(np.testing.assert_allclose, rtol=tolerance, atol=tolerance)
    jax.tree.map(check, actual, expected)


def assert_equal(actual, expected):
    jax.tree.map(partial(np.testing.assert_array_equal, strict=True), actual, expected)
