"""Each tensor's share of the rate. The shares' weighted geometric mean is 1."""

from typing import Any

from ._backend import Backend
from ._compat import Array, Namespace, device
from ._config import Config
from ._reading import Reading
from ._scalars import at_least, at_most, between
from ._tensors import stacks

WIDEST = 2.5  # of ln share, either way


def balanced(
    shares: Array, reading: Reading, pace: Array, say: Any, config: Config, backend: Backend
) -> Array:
    """Move the shares towards tensors that drift, and away from those whose gradients disagree.

    `say` is each tensor's multiplier over the largest. A tensor that the caller has slowed down
    drifts more, and must not win its rate back that way.
    """
    xp = backend.xp
    read = (reading.base2 > 0) & (reading.gap2 > 0) & (reading.phi2 > 0) & (reading.m2 > 0)
    # Filled on the device: a captured step cannot copy from the host.
    on = {"dtype": shares.dtype, "device": device(shares)}
    roots = xp.concat([xp.full((n,), size**0.5, **on) for n, size in stacks(backend.sizes())])
    weights = xp.where(read, say * roots, 0.0)
    weights = weights / at_least(xp, xp.sum(weights), 1e-30)

    def centred(x: Array, bound: float) -> Array:
        return between(xp, x - xp.sum(weights * x), -bound, bound)

    drift = centred(_log_ratio(xp, reading.phi2, reading.m2, read), 3.0)
    shaking = centred(_log_ratio(xp, reading.gap2, reading.base2, read), 3.0)
    wanted = config.balance * say * centred(drift - shaking / 2, WIDEST)
    change = at_most(xp, pace, 0.3) * (wanted - xp.log(shares))
    return xp.where(read & xp.isfinite(change), shares * xp.exp(change), shares)


def _log_ratio(xp: Namespace, top: Array, bottom: Array, known: Array) -> Array:
    return xp.log(xp.where(known, top, 1.0)) - xp.log(xp.where(known, bottom, 1.0))
