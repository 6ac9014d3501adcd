"""The default's two passes over the weights. The first only reads them, and the second moves them.

Each takes a leaf at a time and works in place on its own temporaries, so that few are alive.
"""

import os
from collections.abc import Iterable
from itertools import repeat
from typing import NamedTuple

from ._backend import Backend
from ._compat import Array, Vector
from ._leafwise import Dots, each_leaf
from ._normalizer import divided
from ._precision import split_leaf, widened_leaf
from ._state import State

CAUTIOUS, MASK = int(os.environ.get("CAUTIOUS", 0)), int(os.environ.get("MASK", 1))


class Survey(NamedTuple):
    """Sums over each tensor, before the move."""

    gradient: Array  # g·g, in the gradient's unit
    weights: Array  # θ·θ
    distance: Array  # φ·φ, where φ = θ − θ̄
    whole: Array  # g·(θ − start), likewise


class Coefficients(NamedTuple):
    """For each tensor: θ̄ += averaging φ, then θ += momentum φ + (rate + shrink u θ) u + decay θ."""

    averaging: Array
    momentum: Array
    rate: Array
    shrink: Array
    decay: Array  # None without one


class Moved(NamedTuple):
    theta: Vector
    residual: Vector
    theta_bar: Vector
    mean_square: Vector
    recent: Array  # u·φ for each tensor, with θ̄ after its move and θ before
    power: Array  # u·u
    distance: Array  # φ·φ after both


def survey(theta: Vector, g: Vector, state: State, unit: Array, backend: Backend) -> Survey:
    start = repeat(None) if state.tuner is None else state.tuner.start
    leaves = zip(theta, state.residual, state.average.point, start, g, strict=False)
    _, (gradient, *others) = each_leaf(_survey, leaves, (), 1 / unit, backend)
    # A gradient that is not finite must show. Weights that are not must not spoil the other tensors.
    return Survey(gradient, *map(backend.zero_unless_finite, others))


def _survey(
    arrays: Vector, _: Vector, per_unit: Array, dots: Dots, backend: Backend
) -> tuple[Vector, Vector]:
    narrow, residual, theta_bar, start, g = arrays
    theta, g = widened_leaf(backend.xp, narrow, residual), g * per_unit
    phi = theta - theta_bar
    way = phi if start is None else theta - start
    return (), dots(backend, [(g, g), (theta, theta), (phi, phi), (g, way)])


def move(
    theta: Vector,
    g: Vector,
    whitened: Iterable[Array],
    state: State,
    factors: Coefficients,
    common: tuple[Array, Array, float],
    backend: Backend,
) -> Moved:
    """`common` has the gradient's scale, the weight of the past in its mean square, and ε."""
    kept = theta, state.residual, state.average.point, state.mean_square
    given = tuple(x for x in factors if x is not None)
    vectors, sums = each_leaf(_move, zip(*kept, g, whitened, strict=True), given, common, backend)
    return Moved(*vectors, *map(backend.zero_unless_finite, sums))


def _move(
    arrays: Vector,
    factors: Vector,
    common: tuple[Array, Array, float],
    dots: Dots,
    backend: Backend,
) -> tuple[Vector, Vector]:
    narrow, residual, theta_bar, mean_square, g, whitened = arrays
    (averaging, momentum, rate, shrink, *decay), (scale, past, eps) = factors, common
    xp, add_product = backend.xp, backend.add_product
    theta = widened_leaf(xp, narrow, residual)

    gap = backend.zero_unless_finite(theta)
    gap -= theta_bar
    theta_bar = add_product(backend.writable(theta_bar), gap, averaging)
    del gap
    phi = theta - theta_bar

    # Entries without a gradient stay where they are: masked ones, or those of unused rows.
    active = backend.nonzero(xp, g)
    u = backend.zero_unless_finite(whitened)
    u *= scale
    u *= active
    if CAUTIOUS:
        u *= xp.astype(whitened * g > 0, u.dtype)
    u, mean_square = divided(u, backend.writable(mean_square), past, eps, backend)
    sums = dots(backend, [(u, phi), (u, u)])

    step = u * theta
    step *= shrink
    step += rate
    step *= u
    if MASK:
        phi *= active
    step = add_product(step, phi, momentum)
    if decay:
        step = add_product(step, theta, decay[0])
    del u, phi, active
    if residual is None:
        theta = backend.writable(theta)
        theta += step
        narrow = theta
    else:
        theta += step
        new = split_leaf(xp, theta, narrow.dtype)
        narrow, residual = backend.stored(narrow, new[0]), backend.stored(residual, new[1])
    phi = theta - theta_bar
    return (narrow, residual, theta_bar, mean_square), (*sums, *dots(backend, [(phi, phi)]))
