"""The default's tuner. Each tensor steps by a part of its own magnitude, which two slopes steer.

The slope of the loss along the whole way from the start says whether moving still pays. The slope
along the recent move, φ, tells a steady drift from an oscillation. docs/default.md has the
equations.
"""

import math
from typing import Any, NamedTuple

from .._backend import Backend
from .._blocks import as_matrix, is_table
from .._compat import Array, Namespace, Shape, Vector
from .._config import Config
from .._leafwise import Dots, each_leaf
from .._precision import cast
from .._scalars import at_least, at_most, between, mix, ratio
from .._state import Settings, State

FIRST = 0.003  # the first size of trained weights, which harms none
FRESH = 0.01  # that of weights which are still as they were drawn
HEAD = 0.05  # that of a zero matrix, or of fresh weights in a trained model, such as a new head
LARGEST = 0.25  # the size that suits training from scratch, where the slopes would ask for more
YOUTH = 30.0  # added to the age, so that the first steps are not the longest by far
PACE = 6.0  # the size changes by at most this power of the age
MEMORY = 20.0  # readings over which a slope is averaged, if each step takes one
DOUBT = 0.4  # a mean slope below this part of its root mean square may be noise
STEADY = 0.6  # a mean slope along φ beyond this is a drift, or an oscillation
MOMENTUM = 0.7  # the part of θ̄'s own move that is added to a step
WINDOW = 23.0  # θ̄ averages over the age divided by this
FLOOR = 0.4  # over the root of a tensor's longest side: its magnitude while it is still zero
OFFSET = 0.1  # the part of a vector's mean that counts; gains at 1 would move too fast
DECAY = 0.5  # the part of the growth that noise brings to a matrix which is taken back
CIRCLING = 100.0  # steps of strong drift, both from the start and back, that show two players
CALM = 1000.0  # steps for which those are remembered, and by which they age a tensor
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
    pool_age: Array  # likewise, with a gradient for any tensor of its kind
    log_size: Array
    pending: Array  # steps with a gradient since the last reading
    usual: Array  # the running mean of its gradient's squared length
    shrink: Array  # δ for a multiplier of 1
    forth: Array  # its recent steps of strong drift away from the start
    back: Array  # and towards it
    # The rest are running means, of sums over the fresh tensors or else over the others.
    whole: Array  # the slope along θ − start
    whole_square: Array
    recent: Array  # the normalized slope along φ, over half the rate
    recent_square: Array
    power: Array  # the direction's squared length


class Shapes(NamedTuple):
    """What the tuner needs of each tensor's shape."""

    count: Array
    matrix: Array  # 1 if it has several axes
    side: Array  # the length of its longest, as a matrix
    table: Array  # 1 for a table of words


def shapes_of(like: Array, backend: Backend) -> Shapes:
    numbers = math.prod, _is_matrix, _side, is_table
    return Shapes(*(backend.each(x, like) for x in numbers))


def _is_matrix(shape: Shape) -> float:
    return len(shape) > 1


def _side(shape: Shape) -> float:
    return max(*as_matrix(shape), 1)


def first(theta: Vector, dtype: Any, backend: Backend) -> Slopes:
    """The tuner before the first step."""
    xp = backend.xp
    start = tuple(xp.zeros_like(x) + x for x in cast(xp, theta, dtype))
    with backend.quiet():
        return Slopes(start, _opening(xp, *_moments_of(start, backend)))


def begun(
    theta: Vector, state: State, config: Config, backend: Backend
) -> tuple[Settings, Array, Slopes]:
    """The first settings, shares and tuner. Weights may have been loaded since `init`."""
    start = tuple(
        backend.stored(old, x * 1) for old, x in zip(state.tuner.start, theta, strict=True)
    )
    moments, shapes = _moments_of(theta, backend)
    table, sums = _opening(backend.xp, moments, shapes), map(backend.zero_unless_finite, moments)
    settings, shares, table = rated(backend.xp, table, tuple(sums), shapes, state.settings, config)
    return settings, shares, Slopes(start, table)


def resumed(theta: Vector, rates: Array, age: float, backend: Backend) -> Slopes:
    """The tuner for a run that has come to `theta` by other means, and has these rates."""
    xp, zero = backend.xp, 0 * rates
    sums = backend.by_tensor((x, x * x) for x in theta)
    size = rates * math.sqrt(age + YOUTH) / _magnitudes(xp, sums, shapes_of(rates, backend))
    log_size = xp.log(between(xp, size, _SMALLEST, LARGEST))
    return Slopes(theta, _table(xp, zero, zero + age, log_size))


def _table(xp: Namespace, fresh: Array, age: Array, log_size: Array) -> Array:
    return xp.stack([fresh, age, age, log_size, *[0 * age] * (len(Row._fields) - 4)], axis=1)


def _opening(xp: Namespace, moments: Vector, shapes: Shapes) -> Array:
    """The table for a run that begins with these sums of θ, θ² and θ⁴.

    The usual initializers are centered, and have tails no heavier than a normal distribution's.
    Training gives a matrix heavier ones. Vectors show nothing, and side with most of the matrices.
    """
    (sums, squares, fourths), (count, matrix, *_) = moments, shapes
    kurtosis = ratio(xp, count * fourths, squares * squares, 0.0)
    # Both within four standard errors of a normal sample's.
    centered = sums * sums <= 16 * squares
    light = kurtosis < 3 + 4 * xp.sqrt(ratio(xp, 24.0, count, 0.0))
    drawn = xp.astype(centered & light, count.dtype)
    most = xp.astype(xp.sum(matrix * count * (2 * drawn - 1)) > 0, count.dtype)
    fresh = matrix * drawn + (1 - matrix) * most
    added = xp.where((matrix > 0) & (squares == 0), 1.0, fresh * (1 - most))
    log_size = math.log(FIRST) + fresh * math.log(FRESH / FIRST) + added * math.log(HEAD / FRESH)
    return _table(xp, fresh, 0 * fresh, log_size)


def _moments_of(theta: Vector, backend: Backend) -> tuple[Vector, Shapes]:
    _, moments = each_leaf(_moments, zip(theta), (), None, backend, rare=True)
    return moments, shapes_of(moments[0], backend)


def _moments(
    arrays: Vector, _: Vector, __: None, dots: Dots, backend: Backend
) -> tuple[Vector, Vector]:
    x, square = arrays[0], arrays[0] * arrays[0]
    return (), dots(backend, [(x, None), (x, x), (square, square)])


def counted(
    xp: Namespace, table: Array, lengths: Array, multiplier: Array, past: Array
) -> tuple[Array, Array]:
    """The table after a gradient of these squared lengths, and a factor for each tensor's step.

    A gradient far above the last ones takes no longer a step, as under Adafactor's clipping.
    """
    row = Row(*xp.unstack(table, axis=1))
    usual = mix(past, row.usual, lengths)
    pending = row.pending + xp.astype(lengths * multiplier > 0, table.dtype)
    clip = xp.where(lengths > usual, xp.sqrt(usual / xp.where(lengths > 0, lengths, 1.0)), 1.0)
    return xp.stack(list(row._replace(usual=usual, pending=pending)), axis=1), clip


def rated(
    xp: Namespace, table: Array, sums: Vector, shapes: Shapes, last: Settings, config: Config
) -> tuple[Settings, Array, Array]:
    """The settings, shares and table for the next steps, from each tensor's sums of θ and θ²."""
    row = Row(*xp.unstack(table, axis=1))
    age, magnitudes = row.age + 1, _magnitudes(xp, sums, shapes)
    # Two players would keep each other young for ever, and momentum would feed their circling.
    calming = at_most(xp, xp.minimum(row.forth, row.back) / CIRCLING, 1.0) ** 2
    rates = magnitudes * xp.exp(row.log_size) / xp.sqrt(age + YOUTH + CALM * calming)
    if config.max_step_size is not None:
        margin = 1 - 32 * float(xp.finfo(rates.dtype).eps)  # for the rounding of their mean
        rates = at_most(xp, rates, config.max_step_size * margin)
    # Noise inflates a matrix, and with it the rate. An entry gives back part of what it gains.
    shrink = shapes.matrix * rates / (magnitudes * magnitudes) * (DECAY / (2 * (1 - MOMENTUM)))

    # The means are over the tensors that have had a gradient, once there are any.
    counts = xp.where((row.age > 0) | (xp.max(row.age) == 0), shapes.count, 0.0)
    counts = counts / xp.sum(counts)
    step_size, age, calming = (xp.sum(counts * x) for x in (rates, age, calming))
    settings = Settings(step_size, MOMENTUM * (1 - calming), last.discount, age / (age + WINDOW))
    return settings, rates / step_size, xp.stack(list(row._replace(shrink=shrink)), axis=1)


def shrink(table: Array) -> Array:
    return table[:, Row._fields.index("shrink")]


def seldom_used(table: Array) -> Array:
    """Whether each tensor has had a gradient on few steps, as an expert or a task's head may."""
    return 4 * table[:, 1] < table[:, 2]


def aged(xp: Namespace, last: Settings, t: Array) -> Settings:
    """Once the tuner is frozen, only θ̄'s window still grows."""
    age = at_most(xp, xp.astype(t, last.averaging.dtype) + 1, _OLDEST)
    momentum = xp.where(last.momentum < 0, MOMENTUM, last.momentum)  # see `_format3`
    return last._replace(momentum=momentum, averaging=age / (age + WINDOW))


def steered(xp: Namespace, table: Array, readings: Vector, multiplier: Array) -> Array:
    """The table after one more reading, for the tensors that have had a gradient since the last.

    `readings` has each tensor's slopes along the whole way and along φ, and its u·u.
    """
    row = Row(*xp.unstack(table, axis=1))
    fresh, own_age, age, log_size, own_steps = row[:5]
    # One tensor's slopes are too noisy, and a new head's would hide the harm to the rest.
    pools = xp.stack([fresh, 1 - fresh], axis=1)[:, :, None]
    # A tensor that is seldom used shares the size that the others find.
    steps = xp.sum(pools[:, :, 0] * xp.max(pools[:, :, 0] * own_steps[:, None], axis=0), axis=1)
    pending = xp.where(multiplier > 0, steps, own_steps)
    own = between(xp, xp.stack(list(readings), axis=1), -_HUGE, _HUGE)
    sums = xp.sum(pools * own[:, None, :], axis=0)
    whole, recent, power = xp.unstack(xp.sum(pools * sums, axis=1), axis=1)
    new = xp.stack([whole, whole * whole, recent, recent * recent, power], axis=1)
    kept = at_most(xp, ratio(xp, age, age + 3 * pending, 0.0), 1 - xp.sqrt(pending) / MEMORY)
    means = mix(kept[:, None], table[:, -5:], new)
    whole, whole_square, recent, recent_square, power = xp.unstack(means, axis=1)

    # Noise alone keeps both near 0. Steps that only jitter about a minimum make the second 1.
    harm = ratio(xp, whole, xp.sqrt(whole_square), 0.0)
    swing = ratio(xp, recent, xp.maximum(power, DOUBT * xp.sqrt(recent_square)), 0.0)
    excess = (swing - between(xp, swing, -STEADY, STEADY)) / (1 - STEADY)
    steady, doubt = between(xp, excess, -1.0, 1.0), DOUBT * fresh
    doubted = harm - xp.minimum(xp.maximum(harm, doubt - DOUBT), doubt)
    slope = steady + (1 - xp.abs(steady)) * doubted
    log_size = log_size - PACE * pending * slope / (age + YOUTH)
    log_size = between(xp, log_size, math.log(_SMALLEST), math.log(LARGEST))
    # A strong drift makes a tensor younger, unless a schedule has caused it by shortening steps.
    drift = between(xp, -1 - excess, 0.0, 1.0) * at_most(xp, multiplier * multiplier, 1.0)
    youth = (1 - PACE / YOUTH * drift) ** pending
    ages = (at_most(xp, x * youth + n, _OLDEST) for x, n in ((own_age, own_steps), (age, pending)))
    forth, back = (
        x + pending * (drift * at_least(xp, sign * harm, 0.0) - x / CALM)
        for x, sign in ((row.forth, -1), (row.back, 1))
    )
    columns = fresh, *ages, log_size, 0 * pending, row.usual, row.shrink, forth, back
    own = xp.stack(list(columns), axis=1)
    return xp.where(pending[:, None] > 0, xp.concat([own, means], axis=1), table)


def _magnitudes(xp: Namespace, sums: Vector, shapes: Shapes) -> Array:
    """What a tensor's steps are relative to: the root mean square, less most of a vector's mean."""
    mean, square = (ratio(xp, x, shapes.count, 0.0) for x in sums[:2])
    counted = between(
        xp, square - (1 - OFFSET**2) * (1 - shapes.matrix) * mean * mean, 0.0, _HUGE**2
    )
    return xp.sqrt(counted + FLOOR**2 / shapes.side)
