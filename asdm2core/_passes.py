"""The default's passes over the tensors. Two only read them, and the last moves them.

Each takes a leaf at a time and works in place on its own temporaries, so that few are alive.
"""

from collections.abc import Iterable
from itertools import repeat
from typing import Any, NamedTuple

from ._backend import Backend
from ._compat import Array, Vector
from ._leafwise import Dots, each_leaf
from ._normalizer import divided
from ._precision import split_leaf, widened_leaf
from ._state import State


class Before(NamedTuple):
    """Sums over each tensor, before the move. φ is θ − θ̄."""

    total: Array  # of θ's entries
    weights: Array  # θ·θ
    distance: Array  # φ·φ
    whole: Array  # g·(θ − start), in the gradient's unit


class After(NamedTuple):
    """Sums that the move gives. u is the normalized gradient."""

    recent: Array  # u·φ, before the move
    power: Array  # u·u
    distance: Array  # φ·φ after it


class Outer(NamedTuple):
    """What a step that tunes adds to each tensor's move, for itself and the steps since the last.

    θ̄ += averaging φ, and θ += momentum φ + shrink u² θ, with no entry of the momentum's term
    beyond the limit.
    """

    averaging: Array
    momentum: Array
    shrink: Array
    coasts: Array  # 1 if momentum also moves the entries that have no gradient
    limit: Array


class Inner(NamedTuple):
    """Every step's move: θ += rate u + decay θ. The first two have an entry for each tensor."""

    rate: Array
    decay: Array  # None without one
    scale: Array  # of the gradient; 0 if the step is skipped
    weights: tuple[Array, Array]  # of the past and of this step, in the mean square


def squared_lengths(g: Vector, unit: Array, backend: Backend) -> Array:
    """g·g for each tensor, in this unit."""
    return each_leaf(_squared_length, zip(g), (), 1 / unit, backend)[1][0]


def _squared_length(
    arrays: Vector, _: Vector, per_unit: Array, dots: Dots, backend: Backend
) -> tuple[Vector, Vector]:
    g = arrays[0] * per_unit
    return (), dots(backend, [(g, g)])


def survey(theta: Vector, g: Vector, state: State, unit: Array, backend: Backend) -> Before:
    start = repeat(None) if state.tuner is None else state.tuner.start
    leaves = zip(theta, state.residual, state.average.point, start, g, strict=False)
    _, (*sums, whole) = each_leaf(_survey, leaves, (), None, backend)
    # One tensor that is not finite must not spoil the others.
    return Before(*map(backend.zero_unless_finite, (*sums, whole / unit)))


def _survey(
    arrays: Vector, _: Vector, __: None, dots: Dots, backend: Backend
) -> tuple[Vector, Vector]:
    narrow, residual, theta_bar, start, g = arrays
    theta = widened_leaf(backend.xp, narrow, residual)
    phi = theta - theta_bar
    way = phi if start is None else theta - start
    return (), dots(backend, [(theta, None), (theta, theta), (phi, phi), (g, way)])


def move(
    theta: Vector,
    g: Vector,
    whitened: Iterable[Array],
    state: State,
    inner: Inner,
    outer: Outer | None,
    eps: float,
    backend: Backend,
) -> tuple[tuple[Vector, ...], Any]:
    """The new θ, residual, mean square and θ̄, and with an outer step its `After`."""
    theta_bar = state.average.point if outer else repeat(None)
    leaves = zip(theta, state.residual, state.mean_square, theta_bar, g, whitened, strict=False)
    factors = *(outer or ()), inner.rate, *([] if inner.decay is None else [inner.decay])
    kernel, common = _both if outer else _inner_alone, (inner.scale, inner.weights, eps)
    vectors, sums = each_leaf(kernel, leaves, factors, common, backend)
    if outer:
        return vectors, After(*map(backend.zero_unless_finite, sums))
    return (*vectors, state.average.point), None


def _inner_alone(
    arrays: Vector, factors: Vector, common: Any, _: Dots, backend: Backend
) -> tuple[Vector, Vector]:
    narrow, residual, mean_square, _, g, whitened = arrays
    u, _, mean_square = _direction(mean_square, g, whitened, common, backend)
    theta = _stepped(narrow, residual, u, factors, backend)
    return (*_stored(theta, narrow, residual, backend), mean_square), ()


def _both(
    arrays: Vector, factors: Vector, common: Any, dots: Dots, backend: Backend
) -> tuple[Vector, Vector]:
    narrow, residual, mean_square, theta_bar, g, whitened = arrays
    (averaging, momentum, shrink, coasts, limit), xp = factors[:5], backend.xp
    u, active, mean_square = _direction(mean_square, g, whitened, common, backend)

    theta = widened_leaf(xp, narrow, residual)
    phi = backend.zero_unless_finite(theta)
    phi -= theta_bar
    theta_bar = backend.add_product(backend.writable(theta_bar), phi, averaging)

    step = phi * momentum
    step *= xp.maximum(active, coasts)
    step = xp.maximum(xp.minimum(step, limit), -limit)
    gain = u * theta
    gain *= shrink
    step = backend.add_product(step, gain, u)

    theta = _stepped(narrow, residual, u, factors[5:], backend)
    theta += step
    left = theta - theta_bar
    new = *_stored(theta, narrow, residual, backend), mean_square, theta_bar
    return new, dots(backend, [(u, phi), (u, u), (left, left)])


def _direction(
    mean_square: Array, g: Array, whitened: Array, common: Any, backend: Backend
) -> tuple[Array, Array, Array]:
    """u, 1 for each entry that has a gradient, and the new mean square."""
    (scale, weights, eps), active = common, backend.nonzero(backend.xp, g)
    u = backend.zero_unless_finite(whitened)
    u *= scale
    # Entries without a gradient are not pushed: masked ones, or those of unused rows.
    u *= active
    u, mean_square = divided(u, backend.writable(mean_square), weights, eps, backend)
    return u, active, mean_square


def _stepped(narrow: Array, residual: Array, u: Array, factors: Vector, backend: Backend) -> Array:
    """θ after the inner step, at the state's precision."""
    rate, *decay = factors
    theta = widened_leaf(backend.xp, narrow, residual)
    theta = backend.writable(theta) if residual is None else theta
    if decay:
        theta = backend.add_product(theta, theta, decay[0])
    return backend.add_product(theta, u, rate)


def _stored(theta: Array, narrow: Array, residual: Array, backend: Backend) -> tuple[Array, Array]:
    new, lost = split_leaf(backend.xp, theta, narrow.dtype)
    return backend.stored(narrow, new), backend.stored(residual, lost)
