"""Dense layers in JAX. NumPy draws the weights, so that a seed outlasts JAX's versions."""

import itertools
from collections.abc import Callable, Sequence

import jax
import numpy as np

Layer = dict[str, np.ndarray]


def dense(random: np.random.Generator, inputs: int, outputs: int, gain: float = 1.0) -> Layer:
    """Draw weights from N(0, gain² / inputs), with zero biases."""
    weights = random.normal(0, gain / np.sqrt(inputs), (inputs, outputs))
    return {"w": weights.astype(np.float32), "b": np.zeros(outputs, np.float32)}


def stack(random: np.random.Generator, sizes: Sequence[int], gain: float = 1.0) -> list[Layer]:
    """Draw a layer between each two neighbouring sizes."""
    return [dense(random, inputs, outputs, gain) for inputs, outputs in itertools.pairwise(sizes)]


def affine(layer: Layer, x: jax.Array) -> jax.Array:
    """Apply one layer, with no activation."""
    return x @ layer["w"] + layer["b"]


def through(
    layers: Sequence[Layer], x: jax.Array, activation: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """Apply each layer followed by `activation`."""
    for layer in layers:
        x = activation(affine(layer, x))
    return x


def autoencode(hidden: Sequence[Layer], output: Layer, x: jax.Array) -> jax.Array:
    """Apply sigmoid layers around a linear code in their middle, then a linear output."""
    middle = len(hidden) // 2
    code = affine(hidden[middle], through(hidden[:middle], x, jax.nn.sigmoid))
    return affine(output, through(hidden[middle + 1 :], code, jax.nn.sigmoid))
