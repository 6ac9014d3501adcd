"""A step of the default: admit the gradient, whiten it, move, and on some steps tune."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from . import _average
from ._backend import Backend
from ._blocks import Runs
from ._compat import Array, Vector
from ._config import Config
from ._decision import Decision, decide, outer_step, tune
from ._gauge import unit_for
from ._multipliers import Multipliers
from ._normalizer import updated_factors
from ._passes import Outer, move, squared_lengths, survey
from ._precision import widened
from ._scalars import at_least
from ._schedule import Plan, calls_since_tuning
from ._state import Average, Info, Settings, State
from ._whitening import Factors, whitened
from .tuners import slope


class Learned(NamedTuple):
    """What only a step that tunes changes."""

    settings: Settings
    shares: Array
    table: Array  # the tuner's
    notes: Array  # θ̄'s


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
    compiled = backend.compile(decide) if fresh is False else decide
    now = compiled(xp, lengths, unit, fresh, state, multipliers, config)
    admitted = now.admitted._replace(raw=g)

    factors = updated_factors(
        admitted, now.inner.scale, state.factors, lambda: _unwhitened(state), plan, runs, backend
    )
    directions = whitened(g, factors.roots, runs, backend)
    vectors, learned = _move(theta, g, directions, state, now, unit, config, plan, backend)

    theta, residual, mean_square, theta_bar = vectors
    keep = backend.stored
    if plan.observe is not False:
        pairs = zip(old.factors[1:], factors[1:], strict=True)
        factors = Factors(factors.seen, *(tuple(map(keep, *pair)) for pair in pairs))
    new = state._replace(
        t=now.t,
        gauge=admitted.gauge,
        settings=learned.settings,
        shares=keep(old.shares, learned.shares),
        average=Average(theta_bar, keep(old.average.table, learned.notes), now.skipped),
        mean_square=mean_square,
        factors=factors,
        residual=residual,
        tuner=old.tuner and state.tuner._replace(table=keep(old.tuner.table, learned.table)),
    )
    return theta, new, now.info._replace(measured=now.info.measured & plan.tune)


def _unwhitened(state: State) -> Array:
    """The tensors under a constraint, and those with too few gradients to fill a covariance."""
    rare = state.tuner is not None and slope.seldom_used(state.tuner.table)
    return _average.constrained(state.average) | rare


def _move(
    theta: Vector,
    g: Vector,
    directions: Iterable[Array],
    state: State,
    now: Decision,
    unit: Array,
    config: Config,
    plan: Plan,
    backend: Backend,
) -> tuple[tuple[Vector, ...], Learned]:
    """The new θ, residual, mean square and θ̄. A step that tunes takes its sums on the way."""
    xp = backend.xp
    directions = directions if isinstance(plan.tune, bool) else tuple(directions)

    def moved(outer: Outer | None) -> tuple[tuple[Vector, ...], Any]:
        return move(theta, g, directions, state, now.inner, outer, config.eps, backend)

    def plain() -> tuple[tuple[Vector, ...], Learned]:
        return moved(None)[0], Learned(state.settings, state.shares, now.table, state.average.table)

    def tuning() -> tuple[tuple[Vector, ...], Learned]:
        before, shapes = survey(theta, g, state, unit, backend), slope.shapes_of(unit, backend)
        pace = at_least(xp, now.multiplier, 1.0)
        jumped = _average.replaced(state, before.distance, pace, backend) | plan.first
        outer = outer_step(xp, now, jumped, calls_since_tuning(xp, plan), shapes.table, state)
        vectors, after = moved(outer)
        tuned = backend.compile(tune)(xp, now, jumped, before, after, unit, state, shapes, config)
        notes = _average.noted(xp, state.average, before, after.distance, plan.follows)
        return vectors, Learned._make((*tuned, notes))

    return backend.branch(plan.tune, tuning, plain)
