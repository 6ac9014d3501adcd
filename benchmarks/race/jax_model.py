"""What a JAX model of the race is. The matrices under "body" are those that Muon takes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from ..harness.jax_training import Loss
from ..harness.layers import affine

Params = dict[str, Any]


class Model(NamedTuple):
    """How to draw the first weights, from a NumPy generator and the task's shape, and the loss."""

    init: Callable[..., Params]
    loss: Loss


def cross_entropy(params: Params, features: jax.Array, y: jax.Array) -> jax.Array:
    """Return the mean loss of the model's head on these features."""
    logits = affine(params["head"], features)
    return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, y))
