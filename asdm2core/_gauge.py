"""Admitting a gradient: put it in a safe unit, and refuse it if it is unusable."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ._backend import Backend
from ._compat import Array, Namespace, Vector
from ._config import Config
from ._scalars import at_least, at_most, choose, ratio
from ._state import Gauge, State

SPIKE = 1e16  # a squared norm this far from the largest so far is an outlier
PATIENCE = 3  # after this many in a row they are the new normal, and the unit is chosen anew
LONG_PATIENCE = 30  # the same for small gradients after the first steps: chance can bring a few
YOUNG = 40  # steps; a later change of a tracked unit keeps what the run has learned
NEGLIGIBLE = 1e-6  # a squared norm below this, in a tracked unit, is an outlier
TRACKED_PEAK = 400.0  # a tracked unit lets through no larger a squared norm than this
HEADROOM = 1e6  # whitening takes the gradient as it came, and can enlarge it by less than this


class Admitted(NamedTuple):
    raw: Vector  # the gradient as it came
    norm2: Array
    gauge: Gauge
    unit: Array  # the one that the step works in
    t: Array  # the steps taken before this one: 0 again after a restart
    live: Array  # whether this step changes anything
    skipped: Array

    def next_t(self, xp: Namespace) -> Array:
        return self.t + xp.astype(self.live & (self.t < 2**31 - 1), self.t.dtype)

    def gradient(self, xp: Namespace, factor: Any = 1.0) -> Vector:
        """In the new unit, times `factor`; 0 if the step is skipped."""
        shrink = factor / self.unit
        return tuple(xp.where(self.live, x * shrink, 0.0) for x in self.raw)


def admit(
    g: Vector,
    others_usable: Callable[[Array], Any],
    state: State,
    config: Config,
    check: Any,
    backend: Backend,
) -> Admitted:
    unit, fresh = unit_for(g, state, config, check, backend)
    # A compiler may give a division a pass and a buffer of its own, but fuses a product.
    shrink = 1 / unit
    norm2 = backend.total((x * shrink) ** 2 for x in g)
    return judge(backend.xp, norm2, unit, fresh, others_usable(unit), state, config)._replace(raw=g)


def unit_for(
    g: Vector, state: State, config: Config, check: Any, backend: Backend
) -> tuple[Array, Any]:
    """The unit to measure g in, and whether it is new; False on the host if it cannot be."""
    xp, old, due = backend.xp, state.gauge, check
    if backend.cond and check is not False:
        due = check & ((state.t == 0) | (old.outliers >= PATIENCE))  # saves two passes
    return backend.branch(
        due,
        lambda: _first_unit(g, state, config, backend),
        lambda: (old.unit, False if check is False else xp.zeros_like(state.t, dtype=xp.bool)),
    )


def judge(
    xp: Namespace,
    norm2: Array,
    unit: Array,
    fresh: Any,
    others_usable: Any,
    state: State,
    config: Config,
) -> Admitted:
    """The verdict on a gradient of this squared norm, without the gradient itself."""
    old, check = state.gauge, fresh is not False
    fits = norm2 / SPIKE <= old.peak  # NaN fails
    begun, outlier, restart = state.t > 0, ~fits, False
    if check or config.tracking:
        # If the unit came from an outlier, the later gradients are far too small instead.
        dwarfed = begun & (norm2 < _negligible(old, config))
        outlier = outlier | (dwarfed if config.tracking else dwarfed & (state.t <= config.t0))
    if check:
        fits = xp.where(fresh, xp.isfinite(norm2), fits)
        begun, outlier = begun | fresh, xp.where(fresh, ~fits, outlier)
    usable = fits & others_usable
    if state.factors.roots:
        usable = usable & (unit * xp.sqrt(norm2) < float(xp.finfo(unit.dtype).max) / HEADROOM)
    live = usable & begun
    if check:
        restart = live & fresh & (state.t <= YOUNG) if config.tracking else live & fresh
        unit = xp.where(live, unit, old.unit)
    outliers = xp.where(outlier, old.outliers + 1, 0)

    norm2 = xp.where(live, norm2, 0.0)
    next_unit = unit
    if config.tracking:
        # Shrinking a spike keeps it from swamping the normalizer for hundreds of steps.
        unit = unit * xp.sqrt(at_least(xp, norm2 / TRACKED_PEAK, 1.0))
        norm2 = at_most(xp, norm2, TRACKED_PEAK)
        drift = xp.where(norm2 > 0, 1 + config.tracking * (norm2 - 1), 1.0)
        floor = float(xp.finfo(unit.dtype).smallest_normal)
        next_unit = at_least(xp, next_unit * xp.sqrt(drift), floor)
    peak = choose(xp, restart, norm2, at_least(xp, old.peak, norm2))
    return Admitted(
        raw=(),
        norm2=norm2,
        gauge=Gauge(next_unit, peak, outliers),
        unit=unit,
        t=choose(xp, restart, 0, state.t),
        live=live,
        skipped=~usable,
    )


def _first_unit(g: Vector, state: State, config: Config, backend: Backend) -> tuple[Array, Array]:
    """The unit to use, and whether it is new: at the first gradient, or after many outliers."""
    xp, old = backend.xp, state.gauge
    largest = backend.largest(g)
    limits = xp.finfo(largest.dtype)
    informative = (largest >= float(limits.smallest_normal)) & xp.isfinite(largest)
    if config.tracking:
        shrink = ratio(xp, 1.0, largest, 0.0)
        unit = largest * xp.sqrt(backend.total((x * shrink) ** 2 for x in g))
    else:
        # Ordinary gradients keep the unit 1, which leaves the paper's arithmetic as printed.
        unit = xp.where((largest < 1e-4) | (largest > 1e4), largest, 1.0)
    # The run of outliers may have ended: a gradient that fits the old unit needs no new one.
    size2 = (largest / old.unit) ** 2
    large, small = size2 * backend.size() / SPIKE > old.peak, size2 < _negligible(old, config)
    if config.tracking:
        small = small & ((state.t <= config.t0) | (old.outliers >= LONG_PATIENCE))
    lost = (old.outliers >= PATIENCE) & xp.isfinite(largest * largest) & (large | small)
    fresh = informative & ((state.t == 0) | lost)
    return xp.where(fresh, unit, old.unit), fresh


def _negligible(gauge: Gauge, config: Config) -> Array:
    """The squared norm below which a gradient is an outlier."""
    return NEGLIGIBLE if config.tracking else gauge.peak / SPIKE
