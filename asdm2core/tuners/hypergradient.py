"""Algorithm 1's tuning of β, λ and μ. Line numbers are the paper's."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._backend import Backend
from .._compat import Array, Namespace, Vector
from .._config import Config
from .._gauge import Admitted
from .._multipliers import Multipliers
from .._normalizer import Normalized
from .._scalars import at_least, at_most, between, choose, mix, ratio
from .._state import Settings, State

LARGEST_NORMALIZED_Q = 10.0
FLAT = 1e-5  # a curvature that changes g by less over one step may be rounding
FLAT_START = 0.01  # the share of the start-up bound that β takes when there is no curvature


class Sensitivity(NamedTuple):
    """Discounted derivatives with respect to one hyperparameter x, (3)."""

    a: Vector  # S dθ/dx
    b: Vector  # S dm/dx
    c: Vector  # S dθ̄/dx


class Hypergradients(NamedTuple):
    """What Algorithm 1 keeps in order to tune β, λ and μ."""

    started: Array  # steps of start-up so far
    alpha: Array
    eta: Array
    nu: Array
    by_step_size: Sensitivity
    by_momentum: Sensitivity
    u: Vector  # dθ̄/dμ
    mean_q_beta2: Array
    mean_q_lambda2: Array
    mean_q_mu2: Array
    mean_g2: Array
    mean_m2: Array


class Products(NamedTuple):
    """A step's evaluations beyond g(θ), as the callables gave them."""

    g_bar: Vector
    h_a_beta: Vector
    h_a_lambda: Vector
    start: Array  # ‖s H (s g)‖ / ‖s g‖ in start-up, and 0 after it


class Adjusted(NamedTuple):
    settings: Settings
    tuner: Hypergradients  # with the new α, η, ν and means of q²
    h_beta: Vector
    h_lambda: Vector


def first(
    xp: Namespace, started: Array, scalar: Callable[[float], Array], zeros: Callable[[], Vector]
) -> Hypergradients:
    """The tuner before the first step."""
    by_step_size, by_momentum = (Sensitivity(zeros(), zeros(), zeros()) for _ in range(2))
    alpha, eta, *means = (scalar(0.0) for _ in range(7))
    nu = -xp.log(scalar(0.01))
    return Hypergradients(started, alpha, eta, nu, by_step_size, by_momentum, zeros(), *means)


def usable(products: Products, unit: Array, backend: Backend) -> Array:
    """Whether all are finite, their squares included."""
    triples = zip(products.g_bar, products.h_a_beta, products.h_a_lambda, strict=True)
    k = -1 / unit  # a factor that g's own sum shared would be stored as a whole array
    squares = backend.total((x * k) ** 2 + (y * k) ** 2 + (z * k) ** 2 for x, y, z in triples)
    return backend.xp.isfinite(squares + products.start)


def curvature(h_sg: Vector, normalized: Normalized, unit: Array, backend: Backend) -> Array:
    """k of line 9. NaN if the product is unusable."""
    xp, sg = backend.xp, normalized.sg
    h_sg = tuple(x / unit for x in h_sg)
    h = normalized.s(h_sg)
    h2, sg2, h_sg2 = backend.squares(h, sg, h_sg)
    k = normalized.clip * xp.sqrt(ratio(xp, h2, sg2, 0.0))
    return xp.where(xp.isfinite(h_sg2), k, math.nan)


def adjust(
    theta: Vector,
    state: State,
    tuner: Hypergradients,
    products: Products,
    admitted: Admitted,
    normalized: Normalized,
    multipliers: Multipliers,
    config: Config,
    backend: Backend,
) -> Adjusted:
    """Lines 5 to 31: measure, adjust β, λ and μ, and guard."""
    xp, delta = backend.xp, config.delta
    by_beta, by_lambda = tuner.by_step_size, tuner.by_momentum

    # Lines 5-7.
    r = normalized.s(tuple(x * (1 / admitted.unit) for x in products.g_bar))

    def slopes(i: int) -> Iterator[Array]:
        yield r[i] * (by_beta.c[i] + by_beta.b[i])
        yield r[i] * (by_lambda.c[i] + by_lambda.b[i])
        yield r[i] * tuner.u[i]

    q_beta, q_lambda, q_mu = backend.totals(map(slopes, range(len(r))))

    # Lines 21-22 come early, so that all the lengths below are taken in one pass.
    h_beta, h_lambda = (
        multipliers(normalized.s(_clipped(h_a, admitted, normalized.clip, backend)), by.a, backend)
        for h_a, by in ((products.h_a_beta, by_beta), (products.h_a_lambda, by_lambda))
    )
    g2, theta2, a_beta2, a_lambda2, h_beta2, h_lambda2 = backend.squares(
        normalized.sg, theta, by_beta.a, by_lambda.a, h_beta, h_lambda
    )

    # Lines 14-20.
    alpha = tuner.alpha - delta * _normalized(xp, q_beta, tuner.mean_q_beta2)
    eta = tuner.eta - delta * _normalized(xp, q_lambda, tuner.mean_q_lambda2)
    eta = at_least(xp, eta, -math.log1p(-config.lambda_min))
    nu = at_least(xp, tuner.nu - delta * _normalized(xp, q_mu, tuner.mean_q_mu2), 0.0)

    # Lines 8-12. Only steps with a gradient count towards t0.
    started = xp.where(admitted.t == 0, 0, tuner.started)
    starting = started < config.t0
    opening = _start_up(xp, state.settings.step_size, started, products.start, g2, theta2)
    if multipliers.weight_decay is not None:  # a curvature too, and the only one of a tiny loss
        opening = at_most(xp, opening, ratio(xp, 0.5, xp.max(multipliers.weight_decay), math.inf))
    alpha = xp.where(starting, xp.log(opening), alpha)
    eta = xp.where(starting, math.log(2), eta)
    nu = xp.where(starting, tuner.nu, nu)
    alpha = _capped(xp, alpha, admitted.unit, config)

    # Lines 24-27. A ratio with a zero or an overflow in it knows nothing, and sets no bound.
    beta0 = 0.5 * xp.sqrt(
        at_most(xp, _bound(xp, a_beta2, h_beta2), _bound(xp, a_lambda2, h_lambda2))
    )
    beta = xp.exp(alpha)
    unstable = beta > beta0
    alpha, beta = xp.where(unstable, alpha - 2 * delta, alpha), xp.where(unstable, beta0, beta)

    # Lines 28-31.
    room = at_most(xp, _bound(xp, tuner.mean_g2, a_beta2), _bound(xp, tuner.mean_m2, a_lambda2))
    gamma = at_most(xp, config.c * room, 1.0)
    lam = -xp.expm1(-eta)
    too_long = lam > gamma
    eta, lam = xp.where(too_long, eta - 2 * delta, eta), xp.where(too_long, gamma, lam)

    # Lines 42-45, which nothing above may see.
    w = normalized.w
    tuner = tuner._replace(
        started=started + xp.astype(starting & (g2 > 0), started.dtype),
        alpha=alpha,
        eta=eta,
        nu=nu,
        mean_q_beta2=_mean(xp, w, tuner.mean_q_beta2, q_beta * q_beta),
        mean_q_lambda2=_mean(xp, w, tuner.mean_q_lambda2, q_lambda * q_lambda),
        mean_q_mu2=_mean(xp, w, tuner.mean_q_mu2, q_mu * q_mu),
        mean_g2=_mean(xp, w, tuner.mean_g2, g2),
    )
    settings = Settings(beta, lam, gamma, -xp.expm1(-nu))
    return Adjusted(settings, tuner, h_beta, h_lambda)


def carry(
    state: State,
    adjusted: Adjusted,
    d: Vector,
    m: Vector,
    w: Array,
    live: Array,
    config: Config,
    backend: Backend,
) -> Hypergradients:
    """Lines 33-37, 40-41 and 46: the sensitivities after a move along `d` with new momentum `m`."""
    xp, old, tuner, now = backend.xp, state.tuner, adjusted.tuner, adjusted.settings
    assert isinstance(old, Hypergradients)
    beta, lam, gamma, mu = now

    def carried(by: Sensitivity, h: Vector, on_m: Vector, on_look_ahead: Vector) -> Sensitivity:
        """(4)-(7), (9) and (10), given how x enters m and Nesterov's move λ m − β d directly."""
        leaves = []
        for a, b, c, h_a, direct, ahead in zip(*by, h, on_m, on_look_ahead, strict=True):
            through_g = (beta * gamma) * h_a
            new_b = (lam * gamma) * b
            new_b += direct
            new_b -= through_g
            # Chosen before a reads it, so that a compiler need not keep the old b as well.
            new_b = xp.where(live, new_b, b)
            new_a = gamma * a
            new_a += ahead + lam * new_b - through_g if config.nesterov else new_b
            new_c = backend.add_product((gamma * mu) * c, a, gamma * (1 - mu))
            new_a, new_c = xp.where(live, new_a, a), xp.where(live, new_c, c)
            leaves.append((new_a, new_b, new_c))
        return Sensitivity(*zip(*leaves, strict=True))

    downhill = tuple(-x for x in d)
    tuner = tuner._replace(
        u=tuple(mu * u - phi for u, phi in zip(tuner.u, state.phi, strict=True)),
        mean_m2=_mean(xp, w, tuner.mean_m2, backend.dot(m, m)),
    )
    return choose(xp, live, tuner, old)._replace(
        by_step_size=carried(old.by_step_size, adjusted.h_beta, downhill, downhill),
        by_momentum=carried(old.by_momentum, adjusted.h_lambda, state.m, m),
    )


def _start_up(
    xp: Namespace, previous: Array, started: Array, k: Array, g2: Array, theta2: Array
) -> Array:
    """β of line 9, kept from moving θ by more than its own length."""
    least = float(xp.finfo(g2.dtype).smallest_normal)  # a clip can make the square underflow
    bound = xp.sqrt(at_least(xp, theta2, 1.0)) / xp.sqrt(at_least(xp, g2, least))
    past = xp.astype(started, k.dtype)
    mean_k = (past * ratio(xp, 0.5, previous, 0.0) + k) / (past + 1)
    flat = xp.where(started == 0, FLAT_START * bound, previous)
    curved = k * xp.where(started == 0, bound, previous) > FLAT
    return at_most(xp, xp.where(curved, ratio(xp, 0.5, mean_k, 0.0), flat), bound)


def _capped(xp: Namespace, alpha: Array, unit: Array, config: Config) -> Array:
    """ln β, kept to the cap. Without a normalizer, the β held is the true one times the unit."""
    if config.max_step_size is None:
        return alpha
    # The margin keeps exp from rounding to just above the cap.
    cap = math.log(config.max_step_size) - 32 * float(xp.finfo(alpha.dtype).eps)
    return at_most(xp, alpha, cap + xp.log(unit) if config.normalizer == "none" else cap)


def _clipped(h_a: Vector, admitted: Admitted, clip: Any, backend: Backend) -> Vector:
    """The derivative of the clipped gradient along a: a clip leaves only a change of direction."""
    h_a = tuple(x * (1 / admitted.unit) for x in h_a)
    if isinstance(clip, float):
        return h_a
    xp = backend.xp
    g = admitted.gradient(xp)
    along = choose(xp, clip < 1, ratio(xp, backend.dot(g, h_a), admitted.norm2, 0.0), 0.0)
    return tuple(clip * (x - along * y) for x, y in zip(h_a, g, strict=True))


def _normalized(xp: Namespace, q: Array, mean_square: Array) -> Array:
    """q / sqrt(A q²), which has no bound of its own when the loss suddenly grows."""
    limit = LARGEST_NORMALIZED_Q
    return between(xp, ratio(xp, q, xp.sqrt(mean_square), 0.0), -limit, limit)


def _bound(xp: Namespace, top: Array, bottom: Array) -> Array:
    return xp.where((top > 0) & xp.isfinite(bottom), ratio(xp, top, bottom, math.inf), math.inf)


def _mean(xp: Namespace, w: Array, old: Array, square: Array) -> Array:
    return mix(w, old, at_most(xp, square, float(xp.finfo(square.dtype).max) / 2))
