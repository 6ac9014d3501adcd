"""The default's θ̄, and what it shows about the weights, to which the user may write at any time.

θ̄ averages the weights as each step finds them, so it keeps to any convex constraint that they do.
Each step notes how far from θ̄ it leaves a tensor. If the next finds it much farther, it has been
replaced. If it finds it nearer, a clamp or a projection has taken back part of the move.
"""

from typing import Any

from ._backend import Backend
from ._compat import Array, Namespace, Vector
from ._precision import widened
from ._state import Average

BAD_RUN = 10  # skipped steps in a row, after which the weights are blamed and not the batches
HOPELESS = 100  # and after which backing out has failed

_ROUNDING = 1e-4  # two sums of the same squares agree to this, in whatever order they are added


def first(theta: Vector, counter: Array, backend: Backend) -> Average:
    """θ̄ before the first step. `theta` has the state's dtype."""
    table = backend.xp.stack([backend.each(lambda _: 0, theta[0])] * 2, axis=1)
    return Average(tuple(backend.xp.zeros_like(x) + x for x in theta), table, counter)


def replaced(average: Average, distance: Array) -> Array:
    """Whether each tensor has been replaced. Momentum must not carry on such a jump."""
    return distance > 2 * average.table[:, 0]


def constrained(average: Average) -> Array:
    """Whether each tensor's moves are often cut short. Whitened ones might then go uphill."""
    return average.table[:, 1] > 0.25


def noted(
    xp: Namespace, average: Average, found: Array, weights: Array, left: Array, skipped: Array
) -> tuple[Array, Array]:
    """The table after a step that found and left these squared distances, and the count of skips."""
    before, often = average.table[:, 0], average.table[:, 1]
    rounding = float(xp.finfo(found.dtype).eps) * xp.sqrt(weights)
    cut = xp.sqrt(found) + rounding < xp.sqrt((1 - _ROUNDING) * before)
    often = often + 0.1 * (xp.astype(cut, often.dtype) - often)
    return xp.stack([left, often], axis=1), xp.where(skipped, average.skipped + 1, 0)


def point(theta: Vector, residual: Vector, average: Average, backend: Backend) -> Vector:
    """θ̄, or θ where that has been replaced since the last step."""
    xp = backend.xp
    pairs = zip(widened(xp, theta, residual), average.point, strict=True)
    phi = tuple(backend.zero_unless_finite(x - mean) for x, mean in pairs)
    (distance,) = backend.by_tensor((x * x,) for x in phi)
    jumps = backend.scaled(phi, xp.astype(replaced(average, distance), distance.dtype))
    return tuple(mean + x for mean, x in zip(average.point, jumps, strict=True))


def check_progress(average: Average, calls: Any) -> None:
    """Raise if backing out has not helped. This reads from the device, so it is done seldom."""
    if isinstance(calls, int) and calls % HOPELESS == 0 and int(average.skipped) >= HOPELESS:
        raise FloatingPointError(
            f"The last {int(average.skipped)} gradients were not finite, or far too large, even at "
            "the average of the earlier weights. Look for NaN in the data, the loss, the weights "
            "and BatchNorm's statistics. Training can go on once the gradient is finite."
        )
