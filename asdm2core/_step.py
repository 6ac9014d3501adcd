"""One step: evaluate what the schedule asks for, then do all the arithmetic in `advance`."""

from functools import partial
from typing import Any

from ._backend import Backend, complete
from ._blocks import Runs, runs_of
from ._checks import (
    check_callable,
    check_config,
    check_fit,
    check_precision,
    leaves_of,
    per_leaf,
    shaped_like,
)
from ._compat import Array, Vector
from ._config import Config
from ._evaluate import Evaluator, Gradient, Product
from ._evidence import Evidence, gather, usable
from ._gauge import Admitted, admit
from ._lifecycle import check_stages
from ._normalizer import Drive, normalize
from ._precision import lost, narrowed, widened
from ._scalars import at_most, choose
from ._schedule import Plan, plan_of
from ._state import Info, Settings, State
from .tuners import hypergradient, slope


def step(
    theta: Any,
    state: State,
    config: Config,
    *,
    grad: Gradient | None = None,
    grad_bar: Gradient | None = None,
    hvp: Product | None = None,
    multiplier: Any = 1.0,
    weight_decay: Any = None,
    gradient: Any = None,
    backend: Backend | None = None,
) -> tuple[Any, State, Info]:
    """Take one step on one minibatch, and return the new θ, the new state and what was used.

    No input is changed. The default needs only `gradient`, or else calls `grad` once. The paper's
    presets evaluate more. All their callables must use the same minibatch and the same random
    draws, and must return arrays that a later call does not overwrite.

    Args:
        theta: One array, or a sequence of arrays of any shapes.
        state: From `init`, `import_state` or the last step.
        config: The one that `state` was made with.
        grad: Gives the gradient at a point. Its first call is at θ.
        grad_bar: Gives the gradient at θ̄. By default `grad` does.
        hvp: `hvp(theta, v)` gives H v. By default a difference of `grad` does. Only the
            hypergradient tuner needs it.
        multiplier: Scales the step, for schedules and groups: a scalar, or one for each array.
        weight_decay: Replaces `config.weight_decay`: a scalar, or one for each array.
        gradient: The gradient to step along, if the caller has it already and may have
            transformed it. `grad` is then called only by the presets.
        backend: An adapter's hooks.
    """
    check_config(config)
    leaves = leaves_of(theta)
    check_fit(leaves, state.phi)
    check_stages(state, config)
    backend = complete(backend, leaves)
    check_precision(leaves, state.phi, state.residual)
    decay = config.weight_decay if weight_decay is None else weight_decay
    drive = Drive(
        per_leaf("multiplier", multiplier, len(leaves)),
        per_leaf("weight_decay", decay, len(leaves)),
    )
    plan, runs = plan_of(state, config), runs_of(backend.layout, config)
    if gradient is None or plan.measure:
        check_callable(grad)
    loss = Evaluator(theta, leaves, grad, grad_bar, hvp, state.gauge.unit.dtype, config, backend)

    # The host's own fields stay outside the arithmetic, which a compiler can then reuse.
    calls, starting = state.calls, state.starting
    state = state._replace(calls=None, starting=None)
    evidence = gather(loss, gradient, state, plan, runs)
    leaves, state, info = backend.run(
        advance, leaves, state, evidence, drive, config, plan, runs, backend
    )
    if plan.measure:
        starting = plan.starting is not False and plan.starting & (state.tuner.started < config.t0)
    return shaped_like(theta, leaves), state._replace(calls=calls + 1, starting=starting), info


def advance(
    theta: Vector,
    state: State,
    evidence: Evidence,
    drive: Drive,
    config: Config,
    plan: Plan,
    runs: Runs,
    backend: Backend,
) -> tuple[Vector, State, Info]:
    """A step's arithmetic: normalize, adjust and guard, move, advance the sensitivities."""
    xp, tuner, measured = backend.xp, state.tuner, evidence.measured
    point = widened(xp, theta, state.residual)

    others_usable = partial(usable, evidence, backend=backend)
    admitted = admit(evidence.g, others_usable, state, config, plan.check, backend)
    normalized = normalize(admitted, state, config, plan, runs, backend)
    if config.normalizer == "none" and not config.tracking:
        drive = drive.decay_over(admitted.unit)
    live, strongest = admitted.live, drive.strongest(xp, admitted.unit)

    settings, shares, sg = state.settings, state.shares, normalized.sg
    if config.tuner == "slope":
        settings, shares, tuner, sg = slope.adjust(
            point, state, admitted, normalized, drive, config, plan.first, backend
        )
        drive = slope.with_usual_decay(xp, drive, settings.step_size)
    elif measured is not None:
        adjusted = hypergradient.adjust(
            point, state, tuner, measured, admitted, normalized, drive, config, backend
        )
        settings = choose(xp, live, adjusted.settings, settings)

    d, s, w = drive(sg, point), normalized.s, normalized.w
    del normalized, sg  # an eager backend would hold them through the step's peak
    point, m, phi = _move(point, state, d, settings, live, drive, config, backend)
    if measured is not None:
        tuner = hypergradient.carry(state, adjusted, d, m, w, live, config, backend)

    theta = narrowed(xp, point, theta)
    state = state._replace(
        t=admitted.t + xp.astype(live & (admitted.t < 2**31 - 1), admitted.t.dtype),
        gauge=admitted.gauge,
        settings=settings,
        shares=shares,
        m=m,
        phi=phi,
        mean_square=s.mean_square,
        factors=s.factors,
        residual=lost(xp, point, theta),
        tuner=tuner,
    )
    return theta, state, _info(state, admitted, strongest, config, backend)


def _move(
    theta: Vector,
    state: State,
    d: Vector,
    now: Settings,
    live: Array,
    drive: Drive,
    config: Config,
    backend: Backend,
) -> tuple[Vector, Vector, Vector]:
    """(2) and (13). A skipped step gets coefficients that change nothing, and no move."""
    xp = backend.xp
    beta = xp.where(live, now.step_size, 0.0)
    lam, mu = xp.where(live, now.momentum, 1.0), xp.where(live, now.averaging, 1.0)
    points, ms, phis = [], [], []
    for i, (x, phi, direction, k) in enumerate(
        zip(theta, state.phi, d, drive.multiplier, strict=True)
    ):
        push = beta * direction
        if state.m:
            ms.append(lam * state.m[i] - push)
            move = lam * ms[i] - push if config.nesterov else ms[i]
        else:
            # θ̄ moves by (1 − μ) φ. A multiplier above 1 must not make this feedback explode.
            held = min(k, 1.0) if isinstance(k, float) else at_most(xp, k, 1.0)
            move = (held * lam * (1 - mu)) * phi - push
        del push
        move = xp.where(live, move, 0.0)
        phis.append(mu * phi + move)
        points.append(x + move)
    return tuple(points), tuple(ms), tuple(phis)


def _info(
    state: State, admitted: Admitted, multiplier: Any, config: Config, backend: Backend
) -> Info:
    xp, now = backend.xp, state.settings
    step_size, rate = now.step_size, now.step_size / (1 - now.momentum)
    if config.normalizer == "none":
        step_size = step_size / admitted.unit
        rate = rate * xp.sqrt(admitted.norm2 / backend.size())
    rate = multiplier * rate
    measured = xp.zeros_like(admitted.live) | (state.tuner is not None)
    return Info(
        step_size, now.momentum, now.discount, now.averaging, rate, measured, admitted.skipped
    )
