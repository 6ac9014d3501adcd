"""The default's measurement: the gradients at θ and at θ̄ on one batch, reduced to a few sums.

φ = θ − θ̄ is what the last window of steps would add to θ̄, so it stands in for the sensitivity
to ln β. Along it the loss at θ̄ falls with slope A = −g(θ̄)·φ, and curves back up by
B = (g(θ) − g(θ̄))·φ.
"""

from typing import NamedTuple

from ._backend import Backend
from ._compat import Array, Namespace, Vector
from ._config import Config
from ._scalars import at_most, mix, ratio
from ._state import State


class Reading(NamedTuple):
    """One measurement, in the gradient's unit. Each field has one entry for each tensor."""

    progress: Array  # A
    curvature: Array  # B
    gap2: Array  # ‖g(θ) − g(θ̄)‖², each entry over its mean square
    base2: Array  # ‖g(θ̄)‖², likewise
    own2: Array  # ‖g(θ)‖², likewise
    size2: Array  # both gradients' plain squares
    phi2: Array
    m2: Array


def read(
    g: Vector, g_bar: Vector, given: Vector | None, state: State, config: Config, backend: Backend
) -> Reading:
    """`given` is the gradient to step along, if the caller has made it from `g`."""
    shrink = 1 / state.gauge.unit
    if given is not None or config.clip_norm is not None:
        shrink = shrink * _clip(g, given, shrink, config, backend)

    def terms(i: int) -> Reading:
        x, y, phi, m = g[i] * shrink, g_bar[i] * shrink, state.phi[i], state.m[i]
        gap, base2, own2 = x - y, y * y, x * x
        gap2, squares = gap * gap, own2 + base2
        if state.mean_square:
            # This batch is counted in, or an entry that was idle for long would outweigh the rest.
            weight = 1 / (mix(config.rho, state.mean_square[i], squares) + config.eps)
            gap2, base2, own2 = gap2 * weight, base2 * weight, own2 * weight
        return Reading(-y * phi, gap * phi, gap2, base2, own2, squares, phi * phi, m * m)

    return Reading(*backend.by_tensor(terms(i) for i in range(len(g))))


def _clip(
    g: Vector, given: Vector | None, shrink: Array, config: Config, backend: Backend
) -> Array:
    """How much shorter than g the gradient is that the normalizer sees.

    Against mean squares of clipped gradients, unclipped ones would all look like outliers.
    """
    xp = backend.xp
    pairs = zip(g, g if given is None else given, strict=True)
    squares = backend.totals(((x * shrink) ** 2, (y * shrink) ** 2) for x, y in pairs)
    own, seen = (xp.sqrt(total) for total in squares)
    if config.clip_norm is not None:
        seen = at_most(xp, seen, config.clip_norm * shrink)
    # An overflow must stay visible.
    return xp.where(xp.isfinite(own + seen), ratio(xp, seen, own, 1.0), 1.0)


def no_reading(xp: Namespace, state: State) -> Reading:
    return Reading(*(xp.zeros_like(state.shares) for _ in Reading._fields))


def usable(xp: Namespace, reading: Reading, fresh: Array) -> Array:
    """A reading from before a new unit was chosen may overflow; it is not used."""
    size2 = xp.sum(reading.size2)
    return xp.isfinite(size2) | (~xp.isnan(size2) & fresh)
