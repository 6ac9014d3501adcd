"""A step of the default: survey the tensors, set their coefficients, move, and steer the rates."""

from typing import Any, NamedTuple

from . import _average
from ._backend import Backend
from ._blocks import Runs
from ._compat import Array, Namespace, Vector
from ._config import Config
from ._gauge import Admitted, judge, unit_for
from ._multipliers import Multipliers
from ._normalizer import clip_factor, past_weight, updated_factors
from ._passes import Coefficients, Survey, move, survey
from ._precision import widened
from ._scalars import at_most, choose, ratio
from ._schedule import Plan
from ._state import Average, Info, Settings, State, info_of
from ._whitening import Factors, whitened
from .tuners import slope


class Decision(NamedTuple):
    """All that is settled between the two passes."""

    admitted: Admitted
    scale: Array  # of the gradient; 0 if the step is skipped
    past: Array  # the weight of the past in running means
    settings: Settings
    coefficients: Coefficients
    rates: Array
    multiplier: Array
    usual: Array
    whole: Array  # the slope along the whole way, for the scaled gradient


def step(
    theta: Vector,
    g: Vector,
    state: State,
    multipliers: Multipliers,
    config: Config,
    plan: Plan,
    runs: Runs,
    backend: Backend,
) -> tuple[Vector, State, Info]:
    xp, average, tuner = backend.xp, state.average, state.tuner
    if tuner is not None:
        tuner = backend.branch(
            plan.first,
            lambda: slope.begun(widened(xp, theta, state.residual), state.tuner, backend),
            lambda: state.tuner,
        )
        state = state._replace(tuner=tuner)

    unit, fresh = unit_for(g, state, config, plan.check, backend)
    found = survey(theta, g, state, unit, backend)
    # The few steps that may choose a new unit are not worth a program of their own.
    decide = backend.compile(_decide) if fresh is False else _decide
    now = decide(xp, found, unit, fresh, state, multipliers, slope.shapes_of(unit, backend), config)

    admitted, exempt = now.admitted._replace(raw=g), lambda: _average.constrained(average)
    factors = updated_factors(admitted, now.scale, state.factors, exempt, plan, runs, backend)
    if plan.observe is not False:
        pairs = zip(state.factors[1:], factors[1:], strict=True)
        factors = Factors(factors.seen, *(tuple(map(backend.stored, *pair)) for pair in pairs))
    directions = whitened(g, factors.roots, runs, backend)
    common = now.scale, now.past, config.eps
    moved = move(theta, g, directions, state, now.coefficients, common, backend)

    sums = moved.recent, moved.power, moved.distance
    t, shares, table, (notes, skipped), info = backend.compile(_conclude)(
        xp, now, found, sums, state
    )
    keep = backend.stored
    state = state._replace(
        t=t,
        gauge=admitted.gauge,
        settings=now.settings,
        shares=keep(state.shares, shares),
        average=Average(moved.theta_bar, keep(average.table, notes), skipped),
        mean_square=moved.mean_square,
        factors=factors,
        residual=moved.residual,
        tuner=tuner and slope.Slopes(tuner.start, keep(tuner.table, table)),
    )
    return moved.theta, state, info


def _decide(
    xp: Namespace,
    found: Survey,
    unit: Array,
    fresh: Any,
    state: State,
    multipliers: Multipliers,
    shapes: slope.Shapes,
    config: Config,
) -> Decision:
    admitted = judge(xp, xp.sum(found.gradient), unit, fresh, True, state, config)
    live, last, past = admitted.live, state.settings, past_weight(xp, admitted, config.rho)
    scale = xp.where(live, clip_factor(xp, admitted, config) / admitted.unit, 0.0)
    rescale = scale * unit
    if state.tuner is None:
        tuned = slope.frozen_rates(xp, last, state.shares)
    else:
        gradient = xp.where(live, found.gradient * rescale * rescale, 0.0)
        table = state.tuner.table
        tuned = slope.rates_of(xp, table, shapes, found.weights, gradient, past, last, config)
    settings = choose(xp, live, tuned.settings, last)

    k = xp.zeros_like(tuned.rates) + (1.0 if multipliers.step is None else multipliers.step)
    live_k, share = xp.where(live, k, 0.0), 1 - settings.averaging
    averaging = xp.where(_average.replaced(state.average, found.distance), 1.0, share)
    # θ̄'s own move serves as momentum. A multiplier above 1 must not make this feedback explode.
    momentum = at_most(xp, live_k, 1.0) * (settings.momentum * share / settings.averaging)
    # After a run of unusable gradients, each further one takes θ halfway back to θ̄.
    backing = admitted.skipped & (state.average.skipped >= _average.BAD_RUN)
    rate, decay = -live_k * tuned.rates / tuned.clip, multipliers.weight_decay
    if decay is not None:
        # A rate far above AdamW's must not multiply a weight decay that was chosen for AdamW.
        decay = -live_k * decay * at_most(xp, settings.step_size, slope.USUAL_RATE)
    coefficients = Coefficients(
        averaging=xp.where(live | (averaging == 1), averaging, 0.0),
        momentum=xp.where(backing, -0.5 * xp.astype(k > 0, k.dtype), momentum),
        rate=rate,
        shrink=rate * k * tuned.shrink,
        decay=decay,
    )
    whole = found.whole * rescale
    return Decision(
        admitted, scale, past, settings, coefficients, tuned.rates, k, tuned.usual, whole
    )


def _conclude(
    xp: Namespace, now: Decision, found: Survey, sums: Vector, state: State
) -> tuple[Array, Array, Array, tuple[Array, Array], Info]:
    """The count of steps, the shares, the tuner's table, θ̄'s notes, and what the step used."""
    (recent, power, left), k, settings, table = sums, now.multiplier, now.settings, None
    live, skipped, shares = now.admitted.live, now.admitted.skipped, state.shares
    if state.tuner is not None:
        recent = ratio(xp, recent, (0.5 * settings.averaging) * k * now.rates, 0.0)
        power = xp.where(k > 0, power, 0.0)
        readings = now.whole, recent, power
        table = slope.steered(xp, state.tuner.table, readings, k, power > 0, now.usual)
        shares = xp.where(live, ratio(xp, now.rates, settings.step_size, 1.0), shares)
    notes = _average.noted(xp, state.average, found.distance, found.weights, left, skipped)
    info = info_of(xp, settings, xp.max(k), state.tuner, skipped)
    return now.admitted.next_t(xp), shares, table, notes, info
