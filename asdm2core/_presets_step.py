"""A step of the paper's algorithm: its evaluations, and then all its arithmetic in `advance`."""

from functools import partial
from typing import Any

from ._backend import Backend
from ._blocks import Runs
from ._compat import Array, Vector
from ._config import Config
from ._evaluate import Evaluator
from ._evidence import Evidence, gather, usable
from ._gauge import admit
from ._multipliers import Multipliers
from ._normalizer import normalize
from ._packing import map_state
from ._precision import split_leaf, widened
from ._scalars import choose
from ._schedule import Plan
from ._state import Info, Settings, State, info_of
from .tuners import hypergradient


def step(
    loss: Evaluator, gradient: Any, state: State, multipliers: Multipliers, plan: Plan, runs: Runs
) -> tuple[Vector, State, Info]:
    config, backend, starting = loss.config, loss.backend, state.starting
    state = state._replace(starting=None)
    evidence = gather(loss, gradient, state, plan, runs)
    theta, state, info = backend.run(
        advance, loss.theta, state, evidence, multipliers, config, plan, runs, backend
    )
    if plan.measure:
        starting = plan.starting is not False and plan.starting & (state.tuner.started < config.t0)
    return theta, state._replace(starting=starting), info


def advance(
    theta: Vector,
    state: State,
    evidence: Evidence,
    multipliers: Multipliers,
    config: Config,
    plan: Plan,
    runs: Runs,
    backend: Backend,
) -> tuple[Vector, State, Info]:
    """Normalize, adjust and guard, move, and advance the sensitivities."""
    xp, tuner, measured = backend.xp, state.tuner, evidence.measured
    point = widened(xp, theta, state.residual)

    others_usable = partial(usable, evidence, backend=backend)
    admitted = admit(evidence.g, others_usable, state, config, plan.check, backend)
    normalized = normalize(admitted, state, config, plan, runs, backend)
    if config.normalizer == "none" and not config.tracking:
        multipliers = multipliers.decay_over(admitted.unit)

    live, settings = admitted.live, state.settings
    if measured is not None:
        adjusted = hypergradient.adjust(
            point, state, tuner, measured, admitted, normalized, multipliers, config, backend
        )
        settings = choose(xp, live, adjusted.settings, settings)

    d, s, w = multipliers(normalized.sg, point, backend), normalized.s, normalized.w
    del normalized  # an eager backend would hold it through the step's peak
    point, m, phi = _move(point, state, d, settings, live, config, backend)
    if measured is not None:
        tuner = hypergradient.carry(state, adjusted, d, m, w, live, config, backend)

    pairs = [split_leaf(xp, x, old.dtype) for x, old in zip(point, theta, strict=True)]
    new = state._replace(
        t=admitted.next_t(xp),
        gauge=admitted.gauge,
        settings=settings,
        m=m,
        phi=phi,
        mean_square=s.mean_square,
        factors=s.factors,
        residual=tuple(lost for _, lost in pairs),
        tuner=tuner,
    )
    info = info_of(xp, settings, multipliers.largest_step(xp), tuner, admitted.skipped)
    if config.normalizer == "none":
        size = xp.sqrt(admitted.norm2 / backend.size())
        info = info._replace(step_size=info.step_size / admitted.unit, rate=info.rate * size)
    new_theta = tuple(x for x, _ in pairs)
    if backend.in_place:
        return theta, _overwritten(theta, new_theta, state, new), info
    return new_theta, new, info


def _move(
    theta: Vector,
    state: State,
    d: Vector,
    now: Settings,
    live: Array,
    config: Config,
    backend: Backend,
) -> tuple[Vector, Vector, Vector]:
    """(2) and (13). A skipped step gets coefficients that change nothing, and no move."""
    xp = backend.xp
    beta = xp.where(live, now.step_size, 0.0)
    lam, mu = xp.where(live, now.momentum, 1.0), xp.where(live, now.averaging, 1.0)
    points, ms, phis = [], [], []
    for x, m, phi, direction in zip(theta, state.m, state.phi, d, strict=True):
        push = beta * direction
        ms.append(lam * m - push)
        move = xp.where(live, lam * ms[-1] - push if config.nesterov else ms[-1], 0.0)
        del push
        phis.append(mu * phi + move)
        points.append(x + move)
    return tuple(points), tuple(ms), tuple(phis)


def _overwritten(theta: Vector, new_theta: Vector, old: State, new: State) -> State:
    """The new state, after writing its vectors and θ over the old ones."""
    targets: list[Vector] = []
    writes = list(zip(theta, new_theta, strict=True))

    def note(vector: Vector) -> Vector:
        targets.append(vector)
        return vector

    def swap(vector: Vector) -> Vector:
        writes.extend(zip(targets[0], vector, strict=True))
        return targets.pop(0)

    def write() -> None:
        for target, source in writes:
            if target is not source:
                target[...] = source

    map_state(old, note, note)
    new = map_state(new, swap, swap)
    try:
        write()
    except KeyboardInterrupt:  # θ without its φ would put θ̄ off by a step
        write()
        raise
    return new
