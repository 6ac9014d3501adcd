"""The real-size tier's JAX models."""

import jax
import jax.numpy as jnp
import numpy as np

from ...harness.layers import Layer, affine, dense
from ..jax_model import Model, Params, cross_entropy

_NEGATIVES = 5  # For each pair of words.
_HEAD_WIDTH = 32
_SIDE = 28  # Of an image.


def _normal(random: np.random.Generator, scale: float, *shape: int) -> np.ndarray:
    return random.normal(0, scale, shape).astype(np.float32)


def _words_init(random: np.random.Generator, vocabulary: int, width: int) -> Params:
    """As in word2vec, the words' vectors start small and the contexts' at zero."""
    words = random.uniform(-0.5 / width, 0.5 / width, (vocabulary, width)).astype(np.float32)
    return {"words": words, "contexts": np.zeros_like(words)}


def _words_loss(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    """Skip-gram with negative sampling. The negatives are the contexts of other rows."""
    word, context = params["words"][x], params["contexts"][y]
    scores = [jnp.sum(word * jnp.roll(context, i, 0), 1) for i in range(_NEGATIVES + 1)]
    return jnp.mean(jax.nn.softplus(-scores[0]) + sum(map(jax.nn.softplus, scores[1:])))


def _norm_init(width: int) -> Layer:
    return {"gain": np.ones(width, np.float32), "bias": np.zeros(width, np.float32)}


def _norm(layer: Layer, x: jax.Array) -> jax.Array:
    return jax.nn.standardize(x) * layer["gain"] + layer["bias"]


def _vit_init(random: np.random.Generator, patch: int, layers: int, width: int) -> Params:
    def block() -> Params:
        return {
            "norms": [_norm_init(width), _norm_init(width)],
            "project": dense(random, width, 3 * width),
            "merge": dense(random, width, width),
            "up": dense(random, width, 4 * width),
            "down": dense(random, 4 * width, width),
        }

    return {
        "patches": dense(random, patch * patch, width),
        "positions": _normal(random, 0.02, (_SIDE // patch) ** 2, width),
        "body": [block() for _ in range(layers)],
        "norm": _norm_init(width),
        "head": dense(random, width, 10, gain=0.0),
    }


def _vit_loss(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    count, patches = len(x), len(params["positions"])
    across = round(patches**0.5)
    x = x.reshape(count, across, _SIDE // across, across, -1).swapaxes(2, 3)
    x = affine(params["patches"], x.reshape(count, patches, -1)) + params["positions"]
    for block in params["body"]:
        projected = affine(block["project"], _norm(block["norms"][0], x))
        heads = jnp.split(projected.reshape(count, patches, -1, _HEAD_WIDTH), 3, axis=2)
        x += affine(block["merge"], jax.nn.dot_product_attention(*heads).reshape(x.shape))
        x += affine(block["down"], jax.nn.gelu(affine(block["up"], _norm(block["norms"][1], x))))
    return cross_entropy(params, _norm(params["norm"], x).mean(1), y)


def _lstm_init(random: np.random.Generator, tokens: int, width: int, units: int) -> Params:
    body = {"input": dense(random, width, 4 * units), "state": dense(random, units, 4 * units)["w"]}
    table = _normal(random, 1.0, tokens, width)
    return {"table": table, "body": body, "head": dense(random, units, tokens)}


def _lstm_loss(params: Params, x: jax.Array, y: jax.Array) -> jax.Array:
    weights = params["body"]["state"]

    def cell(carry: tuple[jax.Array, jax.Array], inputs: jax.Array) -> tuple[tuple, jax.Array]:
        state, memory = carry
        write, keep, candidate, read = jnp.split(inputs + state @ weights, 4, axis=1)
        memory = jax.nn.sigmoid(keep + 1) * memory + jax.nn.sigmoid(write) * jnp.tanh(candidate)
        state = jax.nn.sigmoid(read) * jnp.tanh(memory)
        return (state, memory), state

    zeros = jnp.zeros((len(x), len(weights)))
    inputs = affine(params["body"]["input"], params["table"][x.T])
    return cross_entropy(params, jax.lax.scan(cell, (zeros, zeros), inputs)[1], y.T.astype("int32"))


MODELS = {
    "words": Model(_words_init, _words_loss),
    "vit": Model(_vit_init, _vit_loss),
    "lstm": Model(_lstm_init, _lstm_loss),
}
