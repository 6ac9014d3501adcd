"""The models of the hard tasks."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ...harness.layers import affine, dense, stack, through
from ..jax_model import Model, Params, cross_entropy
from .tasks import WORDS

_WIDTH = 16  # Of a word's embedding.
_RANK = 4
_FIXED = stack(np.random.default_rng(0), [196, 64, 64, 10], gain=np.sqrt(2))


def _logistic_init(random: np.random.Generator) -> Params:
    return {"head": dense(random, 196, 10)}


def _bigram_init(random: np.random.Generator) -> Params:
    table = random.normal(0, _WIDTH**-0.5, (WORDS, _WIDTH)).astype(np.float32)
    return {"table": table, "head": dense(random, _WIDTH, WORDS)}


def _bigram_loss(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    return cross_entropy(params, params["table"][x], y)


def _relu_init(random: np.random.Generator) -> Params:
    return {"body": stack(random, [16, 48]), "head": dense(random, 48, 26)}


def _relu_loss(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    return cross_entropy(params, through(params["body"], x, jax.nn.relu), y)


def _tanh_init(random: np.random.Generator) -> Params:
    return {"body": stack(random, [14, 32, 32]), "head": dense(random, 32, 2)}


def _tanh_loss(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.mean((affine(params["head"], through(params["body"], x, jnp.tanh)) - y) ** 2)


def _adapters_init(random: np.random.Generator) -> Params:
    shapes = (layer["w"].shape for layer in _FIXED)
    factors = [(dense(random, a, _RANK)["w"], np.zeros((_RANK, b), np.float32)) for a, b in shapes]
    return {"body": factors}


def _adapters_loss(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    for index, (layer, (down, up)) in enumerate(zip(_FIXED, params["body"], strict=True)):
        x = jax.nn.relu(x) if index else x
        x = affine(layer, x) + x @ down @ up
    return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(x, y))


HARD_MODELS = {
    "logistic": Model(_logistic_init, cross_entropy),
    "bigram": Model(_bigram_init, _bigram_loss),
    "tiny-batch": Model(_relu_init, _relu_loss),
    "full-batch": Model(_tanh_init, _tanh_loss),
    "low-rank": Model(_adapters_init, _adapters_loss),
}
