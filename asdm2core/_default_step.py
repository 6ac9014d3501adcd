"""A step of the default: admit the gradient, normalize it, move, and on some steps tune."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from . import _average
from ._backend import Backend
from ._blocks import Runs
from ._compat import Array, Namespace, Vector
from ._config import Config
from ._gauge import Admitted, judge, unit_for
from ._multipliers import Multipliers
from ._normalizer import clip_factor, past_weight, updated_factors
from ._passes import After, Before, Coefficients, move, squared_lengths, survey
from ._precision import widened
from ._scalars import at_least, at_most, choose, ratio
from ._schedule import Plan
from ._state import Average, Info, Settings, State, info_of
from ._whitening import Factors, whitened
from .tuners import slope

_FASTEST = 10.0  # no run of its own gives an entry more momentum, over its rate


class Decision(NamedTuple):
    """All that is settled before the move."""

    admitted: Admitted
    scale: Array  # of the gradient; 0 if the step is skipped
    past: Array  # the weight of the past in running means
    coefficients: Coefficients
    multiplier: Array
    table: Array  # the tuner's, with this gradient counted
    t: Array
    skipped: Array  # steps in a row
    info: Info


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
    xp, old = backend.xp, state
    if state.tuner is not None:
        settings, shares, tuner = backend.branch(
            plan.first,
            lambda: slope.begun(widened(xp, theta, old.residual), old, config, backend),
            lambda: (old.settings, old.shares, old.tuner),
        )
        state = state._replace(settings=settings, shares=shares, tuner=tuner)

    unit, fresh = unit_for(g, state, config, plan.check, backend)
    lengths = squared_lengths(g, unit, backend)
    # The few steps that may choose a new unit are not worth a program of their own.
    decide = backend.compile(_decide) if fresh is False else _decide
    shapes = slope.shapes_of(unit, backend)
    now = decide(xp, lengths, unit, fresh, state, multipliers, shapes.table, config)
    admitted = now.admitted._replace(raw=g)
    exempt = partial(_unwhitened, state)
    factors = updated_factors(admitted, now.scale, state.factors, exempt, plan, runs, backend)
    directions: Iterable[Array] = whitened(g, factors.roots, runs, backend)

    def moved(averaging: Array, past: Array, measure: bool) -> tuple[tuple[Vector, ...], Any]:
        coefficients, common = (
            now.coefficients._replace(averaging=averaging),
            (now.scale, past, config.eps),
        )
        return move(theta, g, directions, state, coefficients, common, measure, backend)

    def moved_and_tuned() -> tuple[tuple[Vector, ...], Array, tuple[Settings, Array, Array, Array]]:
        before = survey(theta, g, state, unit, backend)
        pace = at_least(xp, now.multiplier, 1.0)
        jumped = _average.replaced(state, before.distance, pace, backend) | plan.first
        averaging = xp.where(jumped, 1.0, now.coefficients.averaging)
        vectors, after = moved(averaging, now.past, True)
        notes = _average.noted(xp, state.average, before, after.distance, plan.follows)
        tuned = backend.compile(_tune)(xp, now, before, after, unit, state, shapes, config)
        return vectors, averaging, (*tuned, notes)

    if plan.tune is True:
        vectors, _, learned = moved_and_tuned()
    else:
        # A traced branch gives only small arrays, so that the large ones can be written in place.
        directions = directions if plan.tune is False else tuple(directions)
        known = state.settings, state.shares, now.table, state.average.table
        averaging, learned = backend.branch(
            plan.tune, lambda: moved_and_tuned()[1:], lambda: (now.coefficients.averaging, known)
        )
        # A false dependence, so that XLA need not copy the mean squares for the branch.
        past = now.past if plan.tune is False else now.past + 0 * averaging[0]
        vectors, _ = moved(averaging, past, False)
    (new_theta, residual, theta_bar, mean_square), (settings, shares, table, notes) = (
        vectors,
        learned,
    )

    keep = backend.stored
    if plan.observe is not False:
        pairs = zip(old.factors[1:], factors[1:], strict=True)
        factors = Factors(factors.seen, *(tuple(map(keep, *pair)) for pair in pairs))
    new = state._replace(
        t=now.t,
        gauge=admitted.gauge,
        settings=settings,
        shares=keep(old.shares, shares),
        average=Average(theta_bar, keep(old.average.table, notes), now.skipped),
        mean_square=mean_square,
        factors=factors,
        residual=residual,
        tuner=state.tuner and slope.Slopes(state.tuner.start, keep(old.tuner.table, table)),
    )
    return new_theta, new, now.info._replace(measured=now.info.measured & plan.tune)


def _unwhitened(state: State) -> Array:
    """The tensors under a constraint, and those with too few gradients to fill a covariance."""
    rare = state.tuner is not None and slope.seldom_used(state.tuner.table)
    return _average.constrained(state.average) | rare


def _decide(
    xp: Namespace,
    lengths: Array,
    unit: Array,
    fresh: Any,
    state: State,
    multipliers: Multipliers,
    is_table: Array,
    config: Config,
) -> Decision:
    """`lengths` has the squared length of each tensor's gradient, in the unit."""
    admitted = judge(xp, xp.sum(lengths), unit, fresh, True, state, config)
    live, past = admitted.live, past_weight(xp, admitted, config.rho)
    on, (beta, lam, _, mu) = xp.astype(live, unit.dtype), state.settings
    scale = on * clip_factor(xp, admitted, config) / admitted.unit

    ones = xp.ones_like(lengths)
    k = ones if multipliers.step is None else ones * multipliers.step
    live_k, share = on * k, 1 - mu
    rate = -beta * live_k * state.shares
    # Where gradients are rare, most of a move is the momentum that follows one.
    limit, shrink, coasts, table = rate * -_FASTEST, rate * 0, is_table, None
    if state.tuner is not None:
        lengths = xp.where(live, lengths * (scale * unit) ** 2, 0.0)
        table, clip, shrink = slope.counted(xp, state.tuner.table, lengths, k, past)
        rate, coasts = rate * clip, xp.where(slope.seldom_used(table), ones, is_table)
        shrink = shrink * rate * k
    # θ̄'s own move serves as momentum. A multiplier above 1 must not make this feedback explode.
    momentum = xp.minimum(live_k, ones) * (lam * share / mu)
    # After a run of unusable gradients, each further one takes θ halfway back to θ̄.
    skipped = xp.where(admitted.skipped, state.average.skipped + 1, 0)
    backing = skipped > _average.BAD_RUN
    momentum, limit = xp.where(backing, -0.5, momentum), xp.where(backing, xp.inf, limit)
    decay = multipliers.weight_decay
    if decay is not None:
        # A rate far above AdamW's must not multiply a weight decay that was chosen for AdamW.
        decay = live_k * decay * -at_most(xp, beta, slope.USUAL_RATE)

    coefficients = Coefficients(ones * (on * share), rate, shrink, momentum, coasts, limit, decay)
    info = info_of(xp, state.settings, multipliers.largest_step(xp), state.tuner, admitted.skipped)
    t = admitted.next_t(xp)
    return Decision(admitted, scale, past, coefficients, k, table, t, skipped, info)


def _tune(
    xp: Namespace,
    now: Decision,
    before: Before,
    after: After,
    unit: Array,
    state: State,
    shapes: slope.Shapes,
    config: Config,
) -> tuple[Settings, Array, Array]:
    """The settings, each tensor's share of the step size, and the tuner's table, from now on."""
    last, k = state.settings, now.multiplier
    if state.tuner is None:
        return slope.aged(xp, last, now.t), state.shares, None
    recent = ratio(
        xp, after.recent, (0.5 * last.averaging * last.step_size) * k * state.shares, 0.0
    )
    readings = before.whole * (now.scale * unit), recent, xp.where(k > 0, after.power, 0.0)
    table = slope.steered(xp, now.table, readings, k)
    tuned = slope.rated(xp, table, before.weights, shapes, last, config)
    return choose(xp, now.admitted.live, tuned, (last, state.shares, now.table))
