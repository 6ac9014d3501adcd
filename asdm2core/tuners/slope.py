"""The default's tuner. Each tensor steps by a part of its own magnitude, which two slopes steer.

The slope of the loss along the whole way from the start says whether moving still pays. The slope
along the recent move, φ, tells a steady drift from an oscillation. docs/default.md has the
equations.
"""

import math
from typing import Any, NamedTuple

from .._backend import Backend
from .._blocks import as_matrix
from .._compat import Array, Namespace, Vector
from .._config import Config
from .._gauge import Admitted
from .._normalizer import Drive, Normalized
from .._precision import cast
from .._scalars import at_least, at_most, between, choose, mix, ratio
from .._state import Settings, State

FIRST = 0.003  # the first size of trained weights, which harms none
FRESH = 0.01  # that of weights which are still as they were drawn
LARGEST = 0.25  # the size that suits training from scratch, where the slopes would ask for more
YOUTH = 30.0  # added to the age, so that the first steps are not the longest by far
PACE = 6.0  # the size changes by at most this power of the age
MEMORY = 20.0  # steps over which a slope is averaged
DOUBT = 0.4  # the mean slope that it takes to hasten trained weights, or to slow fresh ones
STEADY = 0.6  # a mean slope along φ beyond this is a drift, or an oscillation
MOMENTUM = 0.7  # the part of θ̄'s own move that is added to a step
WINDOW = 23.0  # θ̄ averages over the age divided by this
FLOOR = 0.4  # over the root of a tensor's longest side: its magnitude while it is still zero
VECTOR = 0.1  # the part of a vector's magnitude that counts; gains at 1 would move too fast
DECAY = 0.5  # the part of the growth that noise brings to a matrix which is taken back
USUAL_RATE = 1e-3  # the user's weight decay acts as under AdamW, whose rate is about this

# Limits that keep float32 in range.
_OLDEST, _SMALLEST, _HUGE = 1e6, 1e-18, 1e12


class Slopes(NamedTuple):
    """What the tuner keeps."""

    start: Vector  # θ at the first step
    table: Array  # a `Row` for each tensor


class Row(NamedTuple):
    """The columns of the table."""

    fresh: Array  # 1 if the tensor began as it was drawn, and 0 if it may have been trained
    age: Array  # steps with a gradient, less those that a drift has taken back
    log_size: Array
    # The rest are running means, of sums over the fresh tensors or else over the others.
    whole: Array  # the slope along θ − start
    whole_square: Array
    recent: Array  # the normalized slope along φ, over half the rate
    recent_square: Array
    power: Array  # the direction's squared length


class Adjusted(NamedTuple):
    settings: Settings
    shares: Array
    tuner: Slopes | None
    sg: Vector  # each tensor's direction times its share


def first(theta: Vector, dtype: Any, backend: Backend) -> Slopes:
    """The tuner before the first step."""
    xp = backend.xp
    start = tuple(xp.zeros_like(x) + x for x in cast(xp, theta, dtype))
    with backend.quiet():
        return Slopes(start, _opening(start, backend))


def resumed(theta: Vector, rates: Array, age: float, backend: Backend) -> Slopes:
    """The tuner for a run that has come to `theta` by other means, and has these rates."""
    xp, zero = backend.xp, 0 * rates
    (squares,) = backend.by_tensor((x * x,) for x in theta)
    size = rates * math.sqrt(age + YOUTH) / _magnitudes(squares, backend)
    log_size = xp.log(between(xp, size, _SMALLEST, LARGEST))
    return Slopes(theta, _table(xp, zero, zero + age, log_size))


def _table(xp: Namespace, fresh: Array, age: Array, log_size: Array) -> Array:
    return xp.stack([fresh, age, log_size, *[0 * age] * (len(Row._fields) - 3)], axis=1)


def _opening(theta: Vector, backend: Backend) -> Array:
    """The table for a run that begins at θ.

    The usual initializers are centered, and have tails no heavier than a normal distribution's.
    Training gives a matrix heavier ones. Vectors show nothing, and side with most of the matrices.
    """
    xp = backend.xp
    sums, squares, fourths = backend.by_tensor((x, x * x, (x * x) * (x * x)) for x in theta)
    count = backend.each(lambda shape: math.prod(shape) or 1, squares)
    matrix = backend.each(lambda shape: len(shape) > 1, squares)
    kurtosis = ratio(xp, count * fourths, squares * squares, 0.0)
    # Both within four standard errors of a normal sample's.
    centered, light = sums * sums <= 16 * squares, kurtosis < 3 + 4 * xp.sqrt(24 / count)
    drawn = xp.astype(centered & light, count.dtype)
    most = xp.astype(xp.sum(matrix * count * (2 * drawn - 1)) > 0, count.dtype)
    fresh = matrix * drawn + (1 - matrix) * most
    return _table(xp, fresh, 0 * fresh, math.log(FIRST) + fresh * math.log(FRESH / FIRST))


def adjust(
    theta: Vector,
    state: State,
    admitted: Admitted,
    normalized: Normalized,
    drive: Drive,
    config: Config,
    is_first: Any,
    backend: Backend,
) -> Adjusted:
    """Read both slopes from this step's gradient, and set β, μ and each tensor's share of β."""
    xp, live, last, sg = backend.xp, admitted.live, state.settings, normalized.sg
    if state.tuner is None:  # frozen: only the window still grows
        window = at_most(xp, 1 / (1 - last.averaging) + 1 / WINDOW, _OLDEST / WINDOW)
        settings = last._replace(averaging=xp.where(live, 1 - 1 / window, last.averaging))
        return Adjusted(settings, state.shares, None, backend.scaled(sg, state.shares))

    # The weights may have been loaded since `init`.
    start, table = backend.branch(
        is_first, lambda: Slopes(theta, _opening(theta, backend)), lambda: state.tuner
    )
    leaves = zip(admitted.raw, sg, theta, start, state.phi, strict=True)
    whole, recent, power, squares = backend.by_tensor(
        (g * (x - origin), u * phi, u * u, x * x) for g, u, x, origin, phi in leaves
    )
    whole = whole * (normalized.clip / admitted.unit)
    multiplier = drive.by_tensor(power, backend)
    old = Row(*(table[:, i] for i in range(len(Row._fields))))
    recent = ratio(xp, 2 * recent, multiplier * last.step_size * state.shares, 0.0)

    def pooled(x: Array) -> Array:
        """One tensor's slopes are too noisy, and a new head's would hide the harm to the rest."""
        x = xp.where(xp.isnan(x), 0.0, between(xp, x, -_HUGE, _HUGE))
        return old.fresh * xp.sum(old.fresh * x) + (1 - old.fresh) * xp.sum((1 - old.fresh) * x)

    moving = xp.astype(multiplier > 0, power.dtype)
    new = _steered(xp, old, pooled(whole), pooled(recent), pooled(moving * power), multiplier)
    row = choose(xp, live & (multiplier * power > 0), new, old)

    magnitudes = _magnitudes(squares, backend)
    rates = magnitudes * xp.exp(row.log_size) / xp.sqrt(row.age + YOUTH)
    if config.max_step_size is not None:
        margin = 1 - 32 * float(xp.finfo(rates.dtype).eps)  # for the rounding of their mean
        rates = at_most(xp, rates, config.max_step_size * margin)
    count = backend.each(math.prod, rates)
    weights = xp.where(row.age > 0, count, 0.0)
    weights = ratio(xp, weights, xp.sum(weights), 0.0)
    step_size, age = xp.sum(weights * rates), xp.sum(weights * row.age)
    settings = Settings(step_size, 0 * age + MOMENTUM, last.discount, age / (age + WINDOW))
    settings, shares = choose(
        xp, live, (settings, ratio(xp, rates, step_size, 1.0)), (last, state.shares)
    )

    # Noise inflates a matrix, and with it the rate. An entry gives back part of what it gains.
    matrix = backend.each(lambda shape: len(shape) > 1, rates)
    shrink = matrix * multiplier * rates / magnitudes**2 * (DECAY / (2 * (1 - MOMENTUM)))
    sg = tuple(u + u * u * x for u, x in zip(sg, backend.scaled(theta, shrink), strict=True))
    tuner = Slopes(start, xp.stack(list(row), axis=1))
    # Adafactor's update clipping: a gradient far above the last ones takes no longer a step.
    clip = at_least(xp, xp.sqrt(ratio(xp, power, count, 0.0)), 1.0)
    return Adjusted(settings, shares, tuner, backend.scaled(sg, shares / clip))


def _steered(
    xp: Namespace, old: Row, whole: Array, recent: Array, power: Array, multiplier: Array
) -> Row:
    """Each tensor's row after one more reading."""
    kept = at_most(xp, old.age / (old.age + 3), 1 - 1 / MEMORY)
    readings = whole, whole * whole, recent, recent * recent, power
    means = [mix(kept, mean, x) for mean, x in zip(old[3:], readings, strict=True)]
    whole, whole_square, recent, recent_square, power = means

    # Noise alone keeps both near 0. Steps that only jitter about a minimum make the second 1.
    harm = ratio(xp, whole, xp.sqrt(whole_square), 0.0)
    swing = ratio(xp, recent, at_least(xp, power, STEADY * xp.sqrt(recent_square)), 0.0)
    excess = (swing - between(xp, swing, -STEADY, STEADY)) / (1 - STEADY)
    steady = between(xp, excess, -1.0, 1.0)
    doubted = harm - between(xp, harm, DOUBT * (old.fresh - 1), DOUBT * old.fresh)
    slope = steady + (1 - xp.abs(steady)) * doubted
    log_size = old.log_size - PACE / (old.age + YOUTH) * slope
    # A strong drift makes a tensor younger, unless a schedule has caused it by shortening steps.
    drift = between(xp, -excess - 1, 0.0, 1.0) * at_most(xp, multiplier, 1.0) ** 2
    age = at_most(xp, old.age * (1 - PACE / YOUTH * drift) + 1, _OLDEST)
    log_size = between(xp, log_size, math.log(_SMALLEST), math.log(LARGEST))
    return Row(old.fresh, age, log_size, *means)


def _magnitudes(squares: Array, backend: Backend) -> Array:
    """What a tensor's steps are relative to: about the root mean square of its entries."""
    xp = backend.xp
    counted = backend.each(
        lambda s: (1 if len(s) > 1 else VECTOR**2) / (math.prod(s) or 1), squares
    )
    floor = backend.each(lambda s: FLOOR**2 / max(*as_matrix(s), 1), squares)
    return xp.sqrt(at_most(xp, counted * squares, _HUGE**2) + floor)


def with_usual_decay(xp: Namespace, drive: Drive, step_size: Array) -> Drive:
    """A rate far above AdamW's must not multiply a weight decay that was chosen for AdamW."""
    return drive.decay_over(at_least(xp, step_size / USUAL_RATE, 1.0))
