"""The default's tuning of β, from the gradients at θ and θ̄ on one batch."""

import math
from typing import Any, NamedTuple

from ._backend import Backend
from ._compat import Array, Namespace, Vector
from ._config import Config
from ._gauge import Admitted
from ._normalizer import capped
from ._scalars import between, mix, ratio
from ._state import Gap, Settings, State

MOMENTUM = 0.8
WINDOW = 8.0


class Reading(NamedTuple):
    """One measurement, in the gradient's unit."""

    progress: Array
    gap: Array
    size2: Array


def read(g: Vector, g_bar: Vector, state: State, backend: Backend) -> Reading:
    shrink = 1 / state.gauge.unit
    g, g_bar = (tuple(x * shrink for x in v) for v in (g, g_bar))
    slope = backend.dot(g_bar, state.phi)
    size2 = backend.dot(g_bar, g_bar) + backend.dot(g, g)
    return Reading(-slope, backend.dot(g, state.phi) - slope, size2)


def usable(xp: Namespace, reading: Reading, fresh: Array) -> Array:
    """A reading from before a new unit was chosen may overflow; it is not used."""
    return xp.isfinite(reading.size2) | (fresh & ~xp.isnan(reading.size2))


def no_reading(xp: Namespace, state: State) -> Reading:
    zero = xp.zeros_like(state.gauge.unit)
    return Reading(zero, zero, zero)


def averaging(xp: Namespace, admitted: Admitted) -> Array:
    t = xp.astype(admitted.t, admitted.unit.dtype)
    return t / (t + WINDOW)


def adjust(
    state: State,
    tuner: Gap,
    reading: Reading | None,
    admitted: Admitted,
    measure: Any,
    config: Config,
    backend: Backend,
) -> tuple[Settings, Gap]:
    xp = backend.xp

    def measured() -> Gap:
        assert reading is not None
        progress, gap = mix(0.8, tuner.progress, reading.progress), mix(0.8, tuner.gap, reading.gap)
        error = ratio(xp, reading.progress - 0.2 * reading.gap, xp.abs(progress) + xp.abs(gap), 0.0)
        alpha = tuner.alpha + config.delta * 2 * between(xp, error, -1.0, 1.0)
        alpha = xp.where(admitted.t == 0, math.log(1e-4), alpha)
        alpha = capped(xp, alpha, admitted.unit, config)
        return Gap(alpha, progress, gap)

    tuner = backend.branch(measure, measured, lambda: tuner)
    mu = averaging(xp, admitted)
    return Settings(
        xp.exp(tuner.alpha), xp.full_like(mu, MOMENTUM), state.settings.discount, mu
    ), tuner
