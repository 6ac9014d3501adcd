"""From a gradient to a direction: clipping, whitening, and division by a root mean square."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ._backend import Backend
from ._blocks import Runs
from ._compat import Array, Namespace, Vector
from ._config import Config
from ._gauge import Admitted
from ._scalars import at_most, ratio
from ._schedule import Plan
from ._state import State
from ._whitening import Factors, observe, refreshed_roots, whitened

SOFT_CLIP = 0.3  # at 1/2, a gradient far above its usual length would count no more for that


class Normalizer(NamedTuple):
    """The linear map s of one step."""

    mean_square: Vector
    factors: Factors
    runs: Runs
    eps: float
    backend: Backend

    def __call__(self, v: Vector) -> Vector:
        return self.divide(self.whiten(v))

    def whiten(self, v: Vector) -> Vector:
        return tuple(whitened(v, self.factors.roots, self.runs, self.backend))

    def divide(self, v: Vector) -> Vector:
        if not self.mean_square:
            return v
        sqrt = self.backend.xp.sqrt
        return tuple(x / sqrt(a + self.eps) for x, a in zip(v, self.mean_square, strict=True))


class Normalized(NamedTuple):
    s: Normalizer
    sg: Vector
    clip: Any  # the factor by which the gradient was clipped
    w: Array  # the weight of the past in this step's running averages


def normalize(
    admitted: Admitted, state: State, config: Config, plan: Plan, runs: Runs, backend: Backend
) -> Normalized:
    """Line 4: update s with this gradient, and apply it."""
    xp = backend.xp
    clip, w = clip_factor(xp, admitted, config), past_weight(xp, admitted, config.rho)
    scale = xp.where(admitted.live, clip / admitted.unit, 0.0)
    factors = updated_factors(admitted, scale, state.factors, None, plan, runs, backend)
    s = Normalizer((), factors, runs, config.eps, backend)
    # Scaling after the products, and not before, joins a pass that is needed anyway.
    sg = admitted._replace(raw=s.whiten(admitted.raw)).gradient(xp, clip)
    if state.mean_square:
        pairs = zip(sg, state.mean_square, strict=True)
        results = [divided(x, a * 1, (w, 1 - w), config.eps, backend) for x, a in pairs]
        sg, s = tuple(x for x, _ in results), s._replace(mean_square=tuple(a for _, a in results))
    return Normalized(s, sg, clip, w)


def clip_factor(xp: Namespace, admitted: Admitted, config: Config) -> Any:
    """What the gradient is multiplied by, once it is in its unit."""
    clip = 1.0
    if config.tracking and config.tuner == "slope":
        clip = (0.5 + 0.5 * admitted.norm2) ** -SOFT_CLIP
    if config.clip_norm is not None:
        limit = config.clip_norm / admitted.unit
        clip = at_most(xp, ratio(xp, limit, xp.sqrt(admitted.norm2), 1.0), clip)
    return clip


def updated_factors(
    admitted: Admitted,
    scale: Array,
    old: Factors,
    exempt: Callable[[], Array] | None,
    plan: Plan,
    runs: Runs,
    backend: Backend,
) -> Factors:
    """The whitening for this step. `exempt` tells which tensors are to do without."""
    seen, covariances = backend.branch(
        plan.observe,
        lambda: observe(old, admitted.raw, scale, admitted.live, runs, backend),
        lambda: (old.seen, old.covariances),
    )
    new = Factors(seen, covariances, old.roots)
    roots = backend.branch(
        plan.refresh,
        lambda: refreshed_roots(new, admitted.live, exempt and exempt(), runs, backend),
        lambda: old.roots,
    )
    return Factors(seen, covariances, roots)


def divided(
    g: Array, mean_square: Array, weights: tuple[Array, Array], eps: float, backend: Backend
) -> tuple[Array, Array]:
    """(27) and (28) for one leaf: g over its root mean square, and the new mean square.

    `weights` are those of the past and of g. Both arrays are overwritten.
    """
    mean_square *= weights[0]
    mean_square = backend.add_product(mean_square, g * g, weights[1])
    g /= backend.xp.sqrt(mean_square + eps)
    return g, mean_square


def past_weight(xp: Namespace, admitted: Admitted, rho: float) -> Array:
    """w of (26), or 1 if the step is skipped."""
    past, log_rho = xp.astype(admitted.t, admitted.unit.dtype), math.log(rho)
    w = rho * xp.expm1(past * log_rho) / xp.expm1((past + 1) * log_rho)
    return xp.where(admitted.live, w, 1.0)
