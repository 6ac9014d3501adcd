"""The default's tuning: compare the gradients at θ and at θ̄ on one batch, now and then.

φ = θ − θ̄ is what the last window of steps added to θ̄, so it stands in for the sensitivity to
ln β. Along it the loss at θ̄ falls with slope A = −g(θ̄)·φ and curves back up by
B = (g(θ) − g(θ̄))·φ. Their ratio says how much a longer step would gain, but it is noisy. How far
the two gradients disagree says how much the steps shake θ, and is not. The rate is steered so
that the disagreement meets a target, and the ratio raises that target.
"""

import math
from typing import Any, NamedTuple

from ._backend import Backend
from ._compat import Array, Namespace, Vector
from ._config import Config
from ._gauge import Admitted
from ._normalizer import capped
from ._scalars import at_least, at_most, between, choose, mix, ratio
from ._state import Gap, Settings, State

FIRST_RATE = 1e-5
RATES = (1e-30, 1e10)  # beyond these, squares of φ leave float32
WINDOW = 8.0  # θ̄ averages over about 1 / WINDOW of the age
OLDEST = 1e6
DISAGREEMENT = 0.4  # the target at age 800, where a longer step gains nothing
YOUTH = 115.0  # the target grows from 0 over this many steps, which spares a trained model
GROWTH = 0.13  # and then with this power of the age
REACH_SCALE, REACH_POWER = 0.3, 1.3
LARGEST_REACH = 5.0
MEMORY = 0.9  # of the mean reach, for each measurement
LAGGING = 0.7  # a reach above 1/2 means that θ is better than θ̄
Z = 0.7
SHRINK = 0.7
MOM = 4.7


class Reading(NamedTuple):
    """One measurement, in the gradient's unit."""

    progress: Array  # A
    curvature: Array  # B
    gap2: Array  # ‖g(θ) − g(θ̄)‖², each entry over its mean square
    base2: Array  # ‖g(θ̄)‖², likewise
    size2: Array  # both gradients' plain squares, which show an overflow


def read(g: Vector, g_bar: Vector, state: State, config: Config, backend: Backend) -> Reading:
    shrink = 1 / state.gauge.unit

    def terms(i: int) -> Reading:
        x, y, phi = g[i] * shrink, g_bar[i] * shrink, state.phi[i]
        gap, squares = x - y, x * x + y * y
        gap2, base2 = gap * gap, y * y
        if state.mean_square:
            # This batch is counted in, or an entry that was idle for long would outweigh the rest.
            scale = mix(config.rho, state.mean_square[i], squares) + config.eps
            gap2, base2 = gap2 / scale, base2 / scale
        return Reading(-y * phi, gap * phi, gap2, base2, squares)

    return Reading(*backend.totals(terms(i) for i in range(len(g))))


def no_reading(xp: Namespace, state: State) -> Reading:
    return Reading(*(xp.zeros_like(state.gauge.unit) for _ in Reading._fields))


def usable(xp: Namespace, reading: Reading, fresh: Array) -> Array:
    """A reading from before a new unit was chosen may overflow; it is not used."""
    return xp.isfinite(reading.size2) | (~xp.isnan(reading.size2) & fresh)


def adjust(
    state: State,
    reading: Reading | None,
    admitted: Admitted,
    multiplier: Any,
    config: Config,
    backend: Backend,
) -> tuple[Settings, Gap | None]:
    """The settings from this measuring step until the next."""
    xp, tuner, last = backend.xp, state.tuner, state.settings
    if not isinstance(tuner, Gap) or reading is None:
        # Frozen: only the age, which μ encodes, still grows.
        window = 1 / (1 - last.averaging) + config.measure_every / WINDOW
        averaging = 1 - 1 / at_most(xp, window, OLDEST / WINDOW)
        return choose(xp, admitted.live, last._replace(averaging=averaging), last), None

    t = xp.astype(admitted.t, admitted.unit.dtype)
    zero = xp.zeros_like(t)
    first = Gap(admitted.t, zero + math.log(FIRST_RATE), zero, zero, zero, zero)
    steered = _steered(xp, tuner, reading, admitted.t, zero + multiplier, config)
    new = choose(xp, admitted.t == 0, first, steered)

    brake = at_least(xp, MOM / xp.sqrt(t + 100), 0.05)  # 1 − λ
    log_rate = between(xp, new.log_rate, *(math.log(rate) for rate in RATES))
    alpha = capped(xp, log_rate + xp.log(brake), admitted.unit, config)
    new = new._replace(log_rate=alpha - xp.log(brake))
    settings = Settings(xp.exp(alpha), 1 - brake, last.discount, new.age / (new.age + WINDOW))
    return choose(xp, admitted.live, (settings, new), (last, tuner))


def trend(xp: Namespace, now: Settings, config: Config) -> Array:
    """The multiple of φ to add to the momentum. θ̄ moves by (1 − μ) φ a step."""
    return config.trend * (1 - now.momentum) * at_most(xp, 1 - now.averaging, 0.05)


def _steered(
    xp: Namespace, old: Gap, reading: Reading, t: Array, multiplier: Array, config: Config
) -> Gap:
    # Where the loss is lowest on the line from θ̄ (0) through θ (1). It is judged, like the
    # disagreement below, as if the multiplier were 1; otherwise the rate would undo a schedule.
    progress = multiplier * reading.progress
    bound = at_least(xp, xp.abs(reading.curvature), xp.abs(progress) / LARGEST_REACH)
    reach = ratio(xp, progress, bound, 0.0)
    w = at_most(xp, old.readings / (old.readings + 1), MEMORY)
    mean, square = mix(w, old.mean_reach, reach), mix(w, old.mean_reach2, reach * reach)
    sure = at_least(xp, mean - Z * xp.sqrt(square * (1 - w) / (1 + w)), 0.0)

    steps = xp.astype(t - old.last, old.age.dtype)
    age = at_most(xp, old.age + steps, OLDEST)
    target = DISAGREEMENT * age / (age + YOUTH) * (age / 1000 + 0.2) ** GROWTH
    target = target * (1 + sure / REACH_SCALE) ** REACH_POWER * multiplier**1.5
    # The disagreement grows as the square of a small rate, so this is Newton's step on ln β.
    room = ratio(xp, target * reading.base2, reading.gap2, math.inf)
    error = 0.5 * xp.log(between(xp, room, math.exp(-2), math.exp(6)))
    limit = xp.where(steps > 1, 1.4, 0.7 + 0 * age)
    change = between(xp, at_most(xp, config.gain * steps / (age + 2), 1.0) * error, -limit, limit)

    # A θ̄ that lags has averaged over too much: forget, which also lets the rate move faster.
    age = xp.where((sure > LAGGING) & (reach > LAGGING), SHRINK * age, age)
    new = Gap(t, old.log_rate + change, age, old.readings + 1, mean, square)
    informative = (reading.gap2 + reading.base2 > 0) & (multiplier > 0) & xp.isfinite(reach)
    return choose(xp, informative, new, old._replace(last=t, age=age))
