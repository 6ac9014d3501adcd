"""The two sets of images that the paper takes from Hinton and Salakhutdinov (Science, 2006).

Both are made here in the manner of theirs, and are not the same images.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

_CURVE_SIDE = 28
_INK = 0.6  # The standard deviation, in pixels, of a stroke's profile.
_FACE_SIDE = 25


def curves(count: int) -> np.ndarray:
    """Draw smooth curves, each through three random points, as rows of 28 x 28 pixels."""
    points = np.random.default_rng(0).uniform(4, _CURVE_SIDE - 5, (count, 3, 2))
    time = np.linspace(-1, 1, 128)
    through_three = np.stack([time * (time - 1) / 2, 1 - time**2, time * (time + 1) / 2], axis=1)
    pixels = np.indices((_CURVE_SIDE, _CURVE_SIDE)).reshape(2, -1).T

    def draw(three: jax.Array) -> jax.Array:
        path = through_three @ three
        nearest = jnp.min(jnp.sum((pixels[:, None] - path) ** 2, axis=2), axis=1)
        return jnp.exp(-nearest / (2 * _INK**2))

    return np.asarray(jax.lax.map(draw, jnp.asarray(points), batch_size=100))


def faces(originals: np.ndarray, count: int) -> np.ndarray:
    """Turn, enlarge and crop the originals into rows of 25 x 25, with mean 0 and variance 1."""
    random = np.random.default_rng(0)
    side = originals.shape[1]
    angles = random.uniform(-np.pi / 2, np.pi / 2, count)
    spans = side / random.uniform(1.4, 1.8, count)
    grid = np.indices((_FACE_SIDE, _FACE_SIDE)).reshape(2, -1) / (_FACE_SIDE - 1) - 0.5
    source = jnp.asarray(originals, jnp.float32)

    def view(choice: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        index, angle, span = choice
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        places = span * jnp.array([[cos, -sin], [sin, cos]]) @ grid + (side - 1) / 2
        sampled: jax.Array = map_coordinates(source[index], list(places), order=1, mode="nearest")
        return sampled

    choices = np.arange(count) % len(originals), angles, spans
    views = jax.lax.map(view, jax.device_put(choices), batch_size=400)
    return np.asarray((views - views.mean()) / views.std())
