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
    theta = tuple(backend.stored(old, x) for old, (x, _) in zip(theta, pairs, strict=True))
    return theta, _stored(state, new, backend), info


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


def _stored(old: State, new: State, backend: Backend) -> State:
    """The new state, with its vectors in the memory of the old ones if the backend allows it."""
    if not backend.in_place:
        return new
    targets: list[Vector] = []

    def note(vector: Vector) -> Vector:
        targets.append(vector)
        return vector

    def store(vector: Vector) -> Vector:
        return tuple(map(backend.stored, targets.pop(0), vector))

    map_state(old, note, note)
    return map_state(new, store, store)
