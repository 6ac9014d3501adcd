"""The default's arithmetic on one number for each tensor, before a move and after it."""

from typing import Any, NamedTuple

from ._average import BAD_RUN
from ._compat import Array, Namespace
from ._config import Config
from ._gauge import Admitted, judge
from ._multipliers import Multipliers
from ._normalizer import clip_factor, past_weight
from ._passes import After, Before, Coefficients
from ._scalars import at_most, choose, ratio
from ._state import NEWCOMER, Info, Settings, State, info_of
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


def decide(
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
    backing = skipped > BAD_RUN
    momentum, limit = xp.where(backing, -0.5, momentum), xp.where(backing, xp.inf, limit)
    decay = multipliers.weight_decay
    if decay is not None:
        # A rate far above AdamW's must not multiply a weight decay that was chosen for AdamW.
        decay = live_k * decay * -at_most(xp, beta, slope.USUAL_RATE)

    coefficients = Coefficients(ones * (on * share), rate, shrink, momentum, coasts, limit, decay)
    info = info_of(xp, state.settings, multipliers.largest_step(xp), state.tuner, admitted.skipped)
    t = admitted.next_t(xp)
    return Decision(admitted, scale, past, coefficients, k, table, t, skipped, info)


def tune(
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
        return (
            slope.aged(xp, last, now.t),
            xp.where(state.shares == NEWCOMER, 1.0, state.shares),
            None,
        )
    half_rates = (0.5 * last.averaging * last.step_size) * k * state.shares
    recent = ratio(xp, after.recent, half_rates, 0.0)
    readings = before.whole * (now.scale * unit), recent, xp.where(k > 0, after.power, 0.0)
    table = slope.steered(xp, now.table, readings, k)
    tuned = slope.rated(xp, table, before.weights, shapes, last, config)
    return choose(xp, now.admitted.live, tuned, (last, state.shares, now.table))
