"""The default's arithmetic on one number for each tensor, before a move and after it."""

from typing import Any, NamedTuple

from ._average import BAD_RUN
from ._compat import Array, Namespace
from ._config import Config
from ._gauge import Admitted, judge
from ._multipliers import Multipliers
from ._normalizer import clip_factor, past_weight
from ._passes import After, Before, Inner, Outer
from ._scalars import at_most, choose, ratio
from ._state import NEWCOMER, Info, Settings, State, info_of
from .tuners import slope

_FASTEST = 10.0  # no run of its own gives an entry more momentum, over its rate


class Decision(NamedTuple):
    """All that is settled before the move."""

    admitted: Admitted
    inner: Inner
    multiplier: Array
    table: Array  # the tuner's, with this gradient counted
    t: Array
    skipped: Array  # steps in a row
    info: Info


def decide(
    xp: Namespace,
    lengths: Array,
    unit: Array,
    fresh: Any,
    state: State,
    multipliers: Multipliers,
    config: Config,
) -> Decision:
    """`lengths` has the squared length of each tensor's gradient, in the unit."""
    admitted = judge(xp, xp.sum(lengths), unit, fresh, True, state, config)
    live, past = admitted.live, past_weight(xp, admitted, config.rho)
    on, beta = xp.astype(live, unit.dtype), state.settings.step_size
    scale = on * clip_factor(xp, admitted, config) / admitted.unit

    k = xp.ones_like(lengths)
    k = k if multipliers.step is None else k * multipliers.step
    live_k = on * k
    rate, table = -beta * live_k * state.shares, None
    if state.tuner is not None:
        lengths = xp.where(live, lengths * (scale * unit) ** 2, 0.0)
        table, clip = slope.counted(xp, state.tuner.table, lengths, k, past)
        rate = rate * clip
    decay = multipliers.weight_decay
    if decay is not None:
        # A rate far above AdamW's must not multiply a weight decay that was chosen for AdamW.
        decay = live_k * decay * -at_most(xp, beta, slope.USUAL_RATE)

    skipped = xp.where(admitted.skipped, state.average.skipped + 1, 0)
    info = info_of(xp, state.settings, multipliers.largest_step(xp), state.tuner, admitted.skipped)
    inner, t = Inner(rate, decay, scale, (past, 1 - past)), admitted.next_t(xp)
    return Decision(admitted, inner, k, table, t, skipped, info)


def outer_step(
    xp: Namespace, now: Decision, jumped: Array, steps: Any, is_table: Array, state: State
) -> Outer:
    """For the last `steps` calls. The θ̄ of a tensor that has `jumped` starts again."""
    (beta, lam, _, mu), k = state.settings, now.multiplier
    on = xp.astype(now.admitted.live, k.dtype)
    share = on * -xp.expm1(steps * xp.log(mu))
    # θ̄'s own move serves as momentum. A multiplier above 1 must not make this feedback explode.
    momentum = xp.where(jumped, 0.0, at_most(xp, k, 1.0) * (lam * share))
    limit = (_FASTEST * steps * beta) * k * state.shares
    # After a run of unusable gradients, each outer step takes θ halfway back to θ̄.
    backing = now.skipped > BAD_RUN
    momentum = xp.where(backing & ~jumped, -0.5, momentum)
    limit = xp.where(backing, xp.inf, limit)
    shrink, coasts = 0 * k, is_table
    if state.tuner is not None:
        shrink = steps * slope.shrink(now.table) * now.inner.rate * k
        # Where gradients are rare, most of a move is the momentum that follows one.
        coasts = xp.where(slope.seldom_used(now.table), 1.0, is_table)
    return Outer(xp.where(jumped, 1.0, share), momentum, shrink, coasts, limit)


def tune(
    xp: Namespace,
    now: Decision,
    jumped: Array,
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
        return (
            slope.aged(xp, last, now.t),
            xp.where(state.shares == NEWCOMER, 1.0, state.shares),
            None,
        )
    half_rates = xp.where(jumped, 0.0, (0.5 * last.step_size) * k * state.shares)
    recent = ratio(xp, after.recent, half_rates, 0.0)
    readings = before.whole * (now.inner.scale * unit), recent, xp.where(k > 0, after.power, 0.0)
    table = slope.steered(xp, now.table, readings, k)
    tuned = slope.rated(xp, table, (before.total, before.weights), shapes, last, config)
    return choose(xp, now.admitted.live, tuned, (last, state.shares, now.table))
