"""The small tier's JAX models."""

import jax
import jax.numpy as jnp
import numpy as np

from ...harness.layers import affine, autoencode, dense, stack, through
from ..jax_model import Model, Params, cross_entropy
from .hard_models import HARD_MODELS
from .tasks import WORD_CONTEXT, WORDS

_UNITS = 48  # Of the GRU.
_WIDTH = 32  # Of a word's embedding.


def _sigmoid_init(random: np.random.Generator) -> Params:
    return {"body": stack(random, [16, 32]), "head": dense(random, 32, 26)}


def _sigmoid_loss(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    return cross_entropy(params, through(params["body"], x, jax.nn.sigmoid), y)


def _autoencoder_init(random: np.random.Generator) -> Params:
    return {"body": stack(random, [196, 128, 64, 16, 64, 128]), "head": dense(random, 128, 196)}


def _autoencoder_loss(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    pixels = jax.nn.sigmoid(autoencode(params["body"], params["head"], x))
    return jnp.mean(jnp.sum((pixels - y) ** 2, axis=1))


def _embedding_init(random: np.random.Generator) -> Params:
    return {
        "table": random.normal(0, _WIDTH**-0.5, (WORDS, _WIDTH)).astype(np.float32),
        "body": stack(random, [WORD_CONTEXT * _WIDTH, _WIDTH]),
        "head": dense(random, _WIDTH, WORDS),
    }


def _embedding_loss(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    context = params["table"][x].reshape(len(x), -1)
    return cross_entropy(params, through(params["body"], context, jnp.tanh), y)


def _recurrent_init(random: np.random.Generator) -> Params:
    body = {"input": dense(random, 28, 3 * _UNITS), "state": dense(random, _UNITS, 3 * _UNITS)}
    return {"body": body, "head": dense(random, _UNITS, 10)}


def _recurrent_loss(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    def cell(state: jax.Array, row: jax.Array) -> tuple[jax.Array, None]:
        from_row = jnp.split(affine(params["body"]["input"], row), 3, axis=1)
        from_state = jnp.split(affine(params["body"]["state"], state), 3, axis=1)
        reset = jax.nn.sigmoid(from_row[0] + from_state[0])
        keep = jax.nn.sigmoid(from_row[1] + from_state[1])
        candidate = jnp.tanh(from_row[2] + reset * from_state[2])
        return keep * state + (1 - keep) * candidate, None

    state, _ = jax.lax.scan(cell, jnp.zeros((len(x), _UNITS)), x.swapaxes(0, 1))
    return cross_entropy(params, state, y)


MODELS = {
    "sigmoid": Model(_sigmoid_init, _sigmoid_loss),
    "autoencoder": Model(_autoencoder_init, _autoencoder_loss),
    "embedding": Model(_embedding_init, _embedding_loss),
    "recurrent": Model(_recurrent_init, _recurrent_loss),
    **HARD_MODELS,
}
