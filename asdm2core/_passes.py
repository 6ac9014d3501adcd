"""The default's passes over the tensors. Two only read them, and the last moves them.

Each takes a leaf at a time and works in place on its own temporaries, so that few are alive.
"""

from collections.abc import Iterable
from itertools import repeat
from typing import Any, NamedTuple

from ._backend import Backend
from ._compat import Array, Vector
from ._leafwise import Dots, Kernel, each_leaf
from ._normalizer import divided
from ._precision import split_leaf, widened_leaf
from ._state import State


class Before(NamedTuple):
    """Sums over each tensor, before the move. φ is θ − θ̄."""

    weights: Array  # θ·θ
    distance: Array  # φ·φ
    whole: Array  # g·(θ − start), in the gradient's unit


class After(NamedTuple):
    """Sums that the move gives. u is the normalized gradient."""

    recent: Array  # u·φ, with θ̄ after its move and θ before
    power: Array  # u·u
    distance: Array  # φ·φ after both


class Coefficients(NamedTuple):
    """Each tensor's move.

    θ̄ += averaging φ, and then θ += (rate + shrink u θ) u + momentum φ + decay θ, with no entry of
    the momentum's term beyond the limit.
    """

    averaging: Array
    rate: Array
    shrink: Array
    momentum: Array
    coasts: Array  # 1 if momentum also moves the entries that have no gradient
    limit: Array
    decay: Array  # None without one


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
    _, (weights, distance, whole) = each_leaf(_survey, leaves, (), None, backend)
    # One tensor that is not finite must not spoil the others.
    return Before(*map(backend.zero_unless_finite, (weights, distance, whole / unit)))


def _survey(
    arrays: Vector, _: Vector, __: None, dots: Dots, backend: Backend
) -> tuple[Vector, Vector]:
    narrow, residual, theta_bar, start, g = arrays
    theta = widened_leaf(backend.xp, narrow, residual)
    phi = theta - theta_bar
    way = phi if start is None else theta - start
    return (), dots(backend, [(theta, theta), (phi, phi), (g, way)])


def move(
    theta: Vector,
    g: Vector,
    whitened: Iterable[Array],
    state: State,
    coefficients: Coefficients,
    common: tuple[Array, Array, float],
    measure: bool,
    backend: Backend,
) -> tuple[tuple[Vector, ...], Any]:
    """The new θ, residual, θ̄ and mean square, and an `After` if the step is to `measure`.

    `common` has the gradient's scale, the weight of the past in its mean square, and ε.
    """
    kept = theta, state.residual, state.average.point, state.mean_square
    leaves, given = zip(*kept, g, whitened, strict=True), [x for x in coefficients if x is not None]
    kernel: Kernel = _move_and_measure if measure else _move_alone
    vectors, sums = each_leaf(kernel, leaves, tuple(given), common, backend)
    return vectors, After(*map(backend.zero_unless_finite, sums)) if measure else None


def _move_alone(
    arrays: Vector, coefficients: Vector, common: Any, _: Dots, backend: Backend
) -> tuple[Vector, Vector]:
    return _moved(arrays, coefficients, common, backend)[0], ()


def _move_and_measure(
    arrays: Vector, coefficients: Vector, common: Any, dots: Dots, backend: Backend
) -> tuple[Vector, Vector]:
    new, theta, u, phi = _moved(arrays, coefficients, common, backend)
    left = theta - new[2]
    return new, dots(backend, [(u, phi), (u, u), (left, left)])


def _moved(
    arrays: Vector, coefficients: Vector, common: tuple[Array, Array, float], backend: Backend
) -> tuple[Vector, Array, Array, Array]:
    """One leaf's new arrays, and θ at the state's precision, u and φ."""
    narrow, residual, theta_bar, mean_square, g, whitened = arrays
    (averaging, rate, shrink, momentum, coasts, limit, *decay), (scale, past, eps) = (
        coefficients,
        common,
    )
    xp, add_product = backend.xp, backend.add_product
    theta = widened_leaf(xp, narrow, residual)

    phi = backend.zero_unless_finite(theta)
    phi -= theta_bar
    theta_bar = add_product(backend.writable(theta_bar), phi, averaging)
    phi = theta - theta_bar

    # Entries without a gradient are not pushed: masked ones, or those of unused rows.
    active = backend.nonzero(xp, g)
    u = backend.zero_unless_finite(whitened)
    u *= scale
    u *= active
    u, mean_square = divided(u, backend.writable(mean_square), past, eps, backend)

    step = phi * momentum
    step *= xp.maximum(active, coasts)
    step = xp.maximum(xp.minimum(step, limit), -limit)
    gain = u * theta
    gain *= shrink
    gain += rate
    step = add_product(step, gain, u)
    if decay:
        step = add_product(step, theta, decay[0])

    if residual is None:
        theta = backend.writable(theta)
    theta += step
    new, lost = split_leaf(xp, theta, narrow.dtype)
    stored = backend.stored(narrow, new), backend.stored(residual, lost)
    return (*stored, theta_bar, mean_square), theta, u, phi
