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
_CHANNELS = ((3, 32), (32, 16), (16, 4 * 32), (32, 4 * 3))  # Into and out of each convolution.


class Network(NamedTuple):
    """`loss` is minimized and `error`, the squared error, is reported."""

    init: Callable[[np.random.Generator], Any]
    loss: Loss
    error: Loss


def _squared_error(output: jax.Array, y: jax.Array) -> jax.Array:
    """Sum over a row's outputs, average over rows."""
    return jnp.sum((output - y) ** 2) / len(y)


def _least_squares(init: Callable[[np.random.Generator], Any], error: Loss) -> Network:
    """Minimize half the error: Table II's rates for CM and AG are twice too high for the whole."""
    return Network(init, lambda params, x, y: error(params, x, y) / 2, error)


def one_hot_rows(path: Path) -> Rows:
    """Return standardized inputs with one-hot targets."""
    x, y = load(path)
    return Rows(standardize(x), np.eye(int(y.max()) + 1, dtype=np.float32)[y])


def classifier(rows: Rows, hidden: int) -> Network:
    """One sigmoid layer, and a linear output that starts at 0."""

    def init(random: np.random.Generator) -> list[Layer]:
        first = dense(random, rows.x.shape[1], hidden)
        return [first, dense(random, hidden, rows.y.shape[1], gain=0.0)]

    def error(layers: list[Layer], x: jax.Array, y: jax.Array) -> jax.Array:
        return _squared_error(affine(layers[1], through(layers[:1], x, jax.nn.sigmoid)), y)

    return _least_squares(init, error)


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

    return _least_squares(init, error) if linear_output else Network(init, cross_entropy, error)


def _convolve(layer: Layer, x: jax.Array, stride: int = 1) -> jax.Array:
    """A 3 x 3 convolution as one product: XLA's own is very slow inside a loop on a CPU."""
    side, padded = x.shape[1], jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    corners = itertools.product(range(3), repeat=2)
    shifted = [padded[:, i : i + side : stride, j : j + side : stride] for i, j in corners]
    return affine(layer, jnp.concatenate(shifted, axis=3))


def _enlarge(x: jax.Array) -> jax.Array:
    """Turn four channels into one of twice the height and width."""
    rows, side = x.shape[:2]
    return (
        x.reshape(rows, side, side, 2, 2, -1).swapaxes(2, 3).reshape(rows, 2 * side, 2 * side, -1)
    )


def _convolutional_autoencoder() -> Network:
    """Our stand-in: the paper does not describe its network. The code is 8 x 8 x 16."""

    def init(random: np.random.Generator) -> list[Layer]:
        return [dense(random, 9 * inputs, outputs) for inputs, outputs in _CHANNELS]

    def error(layers: list[Layer], x: jax.Array, y: jax.Array) -> jax.Array:
        code = _convolve(layers[1], jax.nn.relu(_convolve(layers[0], x, stride=2)), stride=2)
        hidden = _enlarge(jax.nn.relu(_convolve(layers[2], code)))
        return _squared_error(jax.nn.sigmoid(_enlarge(_convolve(layers[3], hidden))), y)

    return _least_squares(init, error)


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
