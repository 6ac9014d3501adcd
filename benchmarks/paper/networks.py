"""The paper's problems as data, first weights and a loss."""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ..harness.datasets import Rows, intensities, load, standardize
from ..harness.jax_training import Loss
from ..harness.layers import Layer, affine, autoencode, dense, through
from . import images
from .published import CLASSIFIERS, PROBLEMS

_CONNECTIONS = 15  # Into each unit, under sparse initialization.
_CHANNELS = (3, 32, 32, 16, 32, 32, 3)


class Network(NamedTuple):
    """`loss` is minimized and `error`, the squared error, is reported."""

    init: Callable[[np.random.Generator], Any]
    loss: Loss
    error: Loss


def _squared_error(output: jax.Array, y: jax.Array) -> jax.Array:
    """Sum over a row's outputs, average over rows."""
    return jnp.sum((output - y) ** 2) / len(y)


def one_hot_rows(path: Path) -> Rows:
    """Return standardized inputs with one-hot targets."""
    x, y = load(path)
    return Rows(standardize(x), np.eye(int(y.max()) + 1, dtype=np.float32)[y])


def classifier(rows: Rows, hidden: int) -> Network:
    """One sigmoid layer, and a linear output that starts at 0."""

    def init(random: np.random.Generator) -> list[Layer]:
        first = dense(random, rows.x.shape[1], hidden)
        return [first, dense(random, hidden, rows.y.shape[1], gain=0.0)]

    def loss(layers: list[Layer], x: jax.Array, y: jax.Array) -> jax.Array:
        return _squared_error(affine(layers[1], through(layers[:1], x, jax.nn.sigmoid)), y)

    return Network(init, loss, loss)


def _sparse(random: np.random.Generator, inputs: int, outputs: int) -> Layer:
    """Give each unit 15 weights from N(0, 1) and no others, as Sutskever et al. (2013) do."""
    layer = dense(random, inputs, outputs, gain=np.sqrt(inputs))
    connected = np.broadcast_to(np.arange(inputs)[:, None] < _CONNECTIONS, (inputs, outputs))
    return layer | {"w": layer["w"] * random.permuted(connected, axis=0)}


def _dense_autoencoder(pixels: int, hidden: Sequence[int], *, linear_output: bool) -> Network:
    def init(random: np.random.Generator) -> list[Layer]:
        return [_sparse(random, *sizes) for sizes in itertools.pairwise([pixels, *hidden, pixels])]

    def error(layers: list[Layer], x: jax.Array, y: jax.Array) -> jax.Array:
        output = autoencode(layers[:-1], layers[-1], x)
        return _squared_error(output if linear_output else jax.nn.sigmoid(output), y)

    def cross_entropy(layers: list[Layer], x: jax.Array, y: jax.Array) -> jax.Array:
        logits = autoencode(layers[:-1], layers[-1], x)
        return jnp.sum(optax.sigmoid_binary_cross_entropy(logits, y)) / len(y)

    return Network(init, error if linear_output else cross_entropy, error)


def _convolutional_autoencoder() -> Network:
    """Our stand-in: the paper does not describe its network. The code is 8 x 8 x 16."""

    def init(random: np.random.Generator) -> list[Layer]:
        layers = [dense(random, 9 * a, b, np.sqrt(2)) for a, b in itertools.pairwise(_CHANNELS)]
        return [layer | {"w": layer["w"].reshape(3, 3, -1, len(layer["b"]))} for layer in layers]

    def convolve(layer: Layer, x: jax.Array, stride: int = 1) -> jax.Array:
        layout = ("NHWC", "HWIO", "NHWC")
        kernel = jnp.asarray(layer["w"])
        y = jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", dimension_numbers=layout)
        return y + layer["b"]

    def double(x: jax.Array) -> jax.Array:
        return x.repeat(2, axis=1).repeat(2, axis=2)

    def loss(layers: list[Layer], x: jax.Array, y: jax.Array) -> jax.Array:
        for layer in layers[:2]:
            x = jax.nn.relu(convolve(layer, x, stride=2))
        x = convolve(layers[2], x)
        for layer in layers[3:5]:
            x = double(jax.nn.relu(convolve(layer, x)))
        return _squared_error(jax.nn.sigmoid(convolve(layers[5], x)), y)

    return Network(init, loss, loss)


@functools.cache
def build(name: str, path: Path | None) -> tuple[Rows, Network]:
    """Return a problem's data and network. `path` is its data set, if it has one."""
    problem = PROBLEMS[name]
    if path is None:
        x = images.curves(problem.rows)
    elif name in CLASSIFIERS:
        rows = one_hot_rows(path)
        return rows, classifier(rows, *problem.hidden)
    elif name == "Faces":
        x = images.faces(load(path).x, problem.rows)
    else:
        x = intensities(load(path).x)
    if name == "CF10ae":
        return Rows(x, x), _convolutional_autoencoder()
    x = x.reshape(len(x), -1)
    return Rows(x, x), _dense_autoencoder(x.shape[1], problem.hidden, linear_output=name == "Faces")
