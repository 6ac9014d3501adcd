"""From a gradient to a direction: clipping, the normalizer s, weight decay and the multiplier.

All four make one map, whose derivative carries the sensitivities.
"""

import math
from typing import Any, NamedTuple

from ._backend import Backend
from ._blocks import Runs
from ._compat import Array, Namespace, Vector
from ._config import Config
from ._gauge import Admitted
from ._scalars import at_most, mix, ratio
from ._schedule import Plan
from ._state import State
from ._whitening import Factors, observe, refreshed_roots, whiten

EVENING = 0.3  # at 1/2, a gradient far above its usual length would count no more for that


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
        roots = self.factors.roots
        return whiten(v, roots, self.runs, self.backend) if roots else v

    def divide(self, v: Vector) -> Vector:
        if not self.mean_square:
            return v
        sqrt = self.backend.xp.sqrt
        return tuple(x / sqrt(a + self.eps) for x, a in zip(v, self.mean_square, strict=True))


class Normalized(NamedTuple):
    s: Normalizer
    sg: Vector
    clip: Any  # the factor by which the gradient was clipped or evened
    w: Array  # the weight of the past in this step's running averages


def normalize(
    admitted: Admitted, state: State, config: Config, plan: Plan, runs: Runs, backend: Backend
) -> Normalized:
    """Line 4: update s with this gradient, and apply it."""
    xp, clip = backend.xp, 1.0
    if config.tracking and config.tuner == "slope":
        clip = (0.5 + 0.5 * admitted.norm2) ** -EVENING
    if config.clip_norm is not None:
        limit = config.clip_norm / admitted.unit
        clip = at_most(xp, ratio(xp, limit, xp.sqrt(admitted.norm2), 1.0), clip)

    old = state.factors
    seen, covariances = backend.branch(
        plan.observe,
        lambda: observe(old, admitted.gradient(xp, clip), admitted.live, runs, backend),
        lambda: (old.seen, old.covariances),
    )
    roots = backend.branch(
        plan.refresh,
        lambda: refreshed_roots(Factors(seen, covariances, old.roots), admitted.live, backend),
        lambda: old.roots,
    )
    s = Normalizer((), Factors(seen, covariances, roots), runs, config.eps, backend)
    # Scaling after the products, and not before, joins a pass that is needed anyway.
    g = admitted._replace(raw=s.whiten(admitted.raw)).gradient(xp, clip)
    if config.tuner == "slope" and roots:
        # Whitening would move entries that have no gradient: masked ones, or those of unused rows.
        g = tuple(
            x * xp.astype(raw != 0, x.dtype) if any(run.rows for run in leaf) else x
            for x, raw, leaf in zip(g, admitted.raw, runs, strict=True)
        )
    w = xp.where(admitted.live, _past_weight(xp, admitted, config.rho), 1.0)
    if state.mean_square:
        pairs = zip(state.mean_square, g, strict=True)
        s = s._replace(mean_square=tuple(mix(w, a, x * x) for a, x in pairs))
    return Normalized(s, s.divide(g), clip, w)


class Drive(NamedTuple):
    """The caller's multiplier and weight decay, for each leaf."""

    multiplier: tuple[Any, ...]
    weight_decay: tuple[Any, ...]

    def __call__(self, normalized: Vector, theta: Vector) -> Vector:
        """k (s g + decay θ). It is linear, so it turns (s H a, a) into its own derivative."""
        result = []
        for k, decay, x, p in zip(*self, normalized, theta, strict=True):
            decayed = x if isinstance(decay, float) and decay == 0 else x + decay * p
            result.append(decayed if isinstance(k, float) and k == 1 else k * decayed)
        return tuple(result)

    def strongest(self, xp: Namespace, like: Array) -> Any:
        """The largest multiplier."""
        if all(isinstance(k, float) for k in self.multiplier):
            return max(self.multiplier)
        distinct = {id(k): k for k in self.multiplier}.values()
        return xp.max(xp.stack([k + xp.zeros_like(like) for k in distinct]))

    def by_tensor(self, like: Array, backend: Backend) -> Array:
        """Each tensor's multiplier. `like` has an entry for each."""
        xp, zeros = backend.xp, backend.xp.zeros_like(like)
        if len({k if isinstance(k, float) else id(k) for k in self.multiplier}) == 1:
            return zeros + self.multiplier[0]
        pairs = zip(self.multiplier, backend.layout, strict=True)
        return xp.concat([zeros[: len(shapes)] + k for k, shapes in pairs])

    def decay_over(self, divisor: Array) -> "Drive":
        """The same, with each weight decay divided."""
        decays = (x if isinstance(x, float) and x == 0 else x / divisor for x in self.weight_decay)
        return Drive(self.multiplier, tuple(decays))


def _past_weight(xp: Namespace, admitted: Admitted, rho: float) -> Array:
    """w of (26)."""
    past, log_rho = xp.astype(admitted.t, admitted.unit.dtype), math.log(rho)
    return rho * xp.expm1(past * log_rho) / xp.expm1((past + 1) * log_rho)
