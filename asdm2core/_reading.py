"""The default's measurement: the gradients at θ and at θ̄ on one batch, reduced to a few sums.

φ = θ − θ̄ is what the last window of steps would add to θ̄, so it stands in for the sensitivity
to ln β. Along it the loss at θ̄ falls with slope A = −g(θ̄)·φ, and curves back up by
B = (g(θ) − g(θ̄))·φ. Over many windows a higher rate also leaves θ̄ larger, so θ̄ itself stands in
for the slow part of that sensitivity, and the loss rises along it with slope S = g(θ̄)·θ̄.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ._backend import Backend
from ._compat import Array, Namespace, Vector
from ._config import Config
from ._precision import cast
from ._scalars import at_most, mix, ratio
from ._state import State


class Reading(NamedTuple):
    """One measurement, in the gradient's unit. Each sum has one entry for each tensor."""

    progress: Array  # A
    curvature: Array  # B
    overgrowth: Array  # S
    gap2: Array  # ‖g(θ) − g(θ̄)‖², each entry over its mean square
    base2: Array  # ‖g(θ̄)‖², likewise
    own2: Array  # ‖g(θ)‖², likewise
    size2: Array  # both gradients' plain squares
    phi2: Array
    m2: Array
    passed: Array  # a scalar: how much of g's length the caller's own clip has left


def read(
    theta: Vector,
    g: Vector,
    g_bar: Vector,
    given: Vector | None,
    state: State,
    config: Config,
    backend: Backend,
) -> Reading:
    """`given` is the gradient to step along, if the caller has made it from `g`."""
    shrink, passed = 1 / state.gauge.unit, backend.xp.ones_like(state.gauge.unit)
    if given is not None or config.clip_norm is not None:
        passed, seen = _clips(g, given, shrink, config, backend)
        shrink = shrink * seen

    def squares(i: int) -> Array:
        return (g[i] * shrink) ** 2 + (g_bar[i] * shrink) ** 2

    def terms(i: int) -> Iterator[Array]:
        """One at a time, so that an eager backend frees each before it makes the next."""
        weight = 1.0
        if state.mean_square:
            # This batch is counted in, or an entry that was idle for long would outweigh the rest.
            weight = 1 / (mix(config.rho, state.mean_square[i], squares(i)) + config.eps)
        x, y, phi, m = g[i] * shrink, g_bar[i] * shrink, state.phi[i], state.m[i]
        yield -y * phi
        yield (x - y) * phi
        yield y * cast(backend.xp, (theta[i],), y.dtype)[0]
        yield (x - y) ** 2 * weight
        yield y * y * weight
        yield x * x * weight
        del weight
        yield x * x + y * y
        yield phi * phi
        yield m * m

    a, b, along_theta, *rest = backend.by_tensor(map(terms, range(len(g))))
    return Reading._make((a, b, along_theta + a, *rest, passed))


def _clips(
    g: Vector, given: Vector | None, shrink: Array, config: Config, backend: Backend
) -> tuple[Array, Array]:
    """The lengths of the caller's gradient and of the one that the normalizer sees, over g's.

    Against mean squares of clipped gradients, unclipped ones would all look like outliers.
    """
    xp = backend.xp
    pairs = zip(g, g if given is None else given, strict=True)
    squares = backend.totals(((x * shrink) ** 2, (y * shrink) ** 2) for x, y in pairs)
    own, passed = (xp.sqrt(total) for total in squares)
    seen = passed if config.clip_norm is None else at_most(xp, passed, config.clip_norm * shrink)
    # An overflow must stay visible.
    own = xp.where(xp.isfinite(own + seen), own, 0.0)
    return ratio(xp, passed, own, 1.0), ratio(xp, seen, own, 1.0)


def no_reading(xp: Namespace, state: State) -> Reading:
    zeros = Reading(*(xp.zeros_like(state.shares) for _ in Reading._fields))
    return zeros._replace(passed=xp.ones_like(state.gauge.unit))


def usable(xp: Namespace, reading: Reading, fresh: Array) -> Array:
    """A reading from before a new unit was chosen may overflow; it is not used."""
    size2 = xp.sum(reading.size2)
    return xp.isfinite(size2) | (~xp.isnan(size2) & fresh)
