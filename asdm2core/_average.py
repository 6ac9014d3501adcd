"""The default's θ̄, and what it shows about the weights, to which the user may write at any time.

θ̄ averages the weights as each step finds them, so it keeps to any convex constraint that they do.
A step that tunes notes how far from θ̄ it leaves each tensor. One that is then found farther than
steps could take it has been replaced. If the very next step finds it nearer, a clamp or a
projection has taken back part of the move.
"""

import math
from typing import Any

from ._backend import Backend
from ._compat import Array, Namespace, Vector
from ._passes import Before
from ._precision import widened
from ._scalars import choose
from ._state import Average, State

BAD_RUN = 10  # skipped steps in a row, after which the weights are blamed and not the batches
HOPELESS = 100  # and after which backing out has failed

_REACH = 8.0  # the steps between two that tune move an entry by fewer rates than this
_ROUNDING = 1e-4  # two sums of the same squares agree to this, in whatever order they are added


def first(theta: Vector, counter: Array, backend: Backend) -> Average:
    """θ̄ before the first step. `theta` has the state's dtype."""
    table = backend.xp.stack([0 * backend.each(math.prod, theta[0])] * 2, axis=1)
    return Average(tuple(backend.xp.zeros_like(x) + x for x in theta), table, counter)


def replaced(state: State, distance: Array, multiplier: Any, backend: Backend) -> Array:
    """Whether each tensor has been replaced. Momentum must not carry on such a jump."""
    xp, rates = backend.xp, multiplier * state.settings.step_size * state.shares
    reach = _REACH * rates * xp.sqrt(backend.each(math.prod, rates))
    return xp.sqrt(distance) > xp.sqrt(state.average.table[:, 0]) + reach


def constrained(average: Average) -> Array:
    """Whether each tensor's moves are often cut short. Whitened ones might then go uphill."""
    return average.table[:, 1] > 0.25


def noted(xp: Namespace, average: Average, found: Before, left: Array, follows: Any) -> Array:
    """The table after a step that has left these squared distances, and `follows` another such."""
    before, often = average.table[:, 0], average.table[:, 1]
    rounding = float(xp.finfo(left.dtype).eps) * xp.sqrt(found.weights)
    cut = xp.sqrt(found.distance) + rounding < xp.sqrt((1 - _ROUNDING) * before)
    often = choose(xp, follows, often + 0.1 * (xp.astype(cut, often.dtype) - often), often)
    return xp.stack([left, often], axis=1)


def point(theta: Vector, state: State, backend: Backend) -> Vector:
    """θ̄, or θ where that has been replaced since the last step."""
    xp, average = backend.xp, state.average
    pairs = zip(widened(xp, theta, state.residual), average.point, strict=True)
    phi = tuple(backend.zero_unless_finite(x - mean) for x, mean in pairs)
    (distance,) = backend.by_tensor((x * x,) for x in phi)
    jumps = backend.scaled(phi, xp.astype(replaced(state, distance, 1.0, backend), distance.dtype))
    return tuple(mean + x for mean, x in zip(average.point, jumps, strict=True))


def check_progress(average: Average, calls: Any) -> None:
    """Raise if backing out has not helped. This reads from the device, so it is done seldom."""
    if isinstance(calls, int) and calls % HOPELESS == 0 and int(average.skipped) >= HOPELESS:
        raise FloatingPointError(
            f"The last {int(average.skipped)} gradients were not finite, or far too large, even at "
            "the average of the earlier weights. Look for NaN in the data, the loss, the weights "
            "and BatchNorm's statistics. Training can go on once the gradient is finite."
        )
