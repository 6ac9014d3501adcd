"""The default's tuning of the rate β / (1 − λ), the averaging and the trend, a reading at a time.

The *reach* A / B says how much a longer step would gain, but it is noisy. The *disagreement* of
the two gradients says how hard the steps shake θ, and is not. The rate is steered until the
disagreement meets a target, which a reach beyond doubt raises and an overgrown θ̄ lowers. Time is
counted by the *age*: the steps taken, less those forgotten when θ̄ lagged. docs/default.md has the
equations.
"""

import math

from . import _targets
from ._backend import Backend
from ._compat import Array, Namespace
from ._config import Config
from ._gauge import NEGLIGIBLE, Admitted
from ._normalizer import Drive, capped
from ._reading import Reading
from ._scalars import at_least, at_most, between, choose, mix, ratio
from ._shares import balanced
from ._state import Gap, Means, Settings, State, first_gap

LOG_RATES = math.log(1e-30), math.log(1e10)  # beyond these, φ and its products leave float32
WINDOW = 7.0  # θ̄ averages over about 1 / WINDOW of the age
YOUNGEST = 12.0  # forgetting leaves enough of a window to average out an oscillation
OLDEST = 1e6  # keeps μ apart from 1 in float32
MEMORY = 0.84  # of the means of readings, for each measurement
DOUBT = 1.6  # standard errors taken off the mean of A
LARGEST_REACH = 100.0
FAR = 1.7  # a mean reach above this overrules the disagreement
LAGGING = 0.6  # above a reach of 1/2, θ is better than θ̄
FADED = 3e-5  # gradients below this share of their largest size slow the steps down


def adjust(
    state: State,
    reading: Reading | None,
    admitted: Admitted,
    drive: Drive,
    config: Config,
    backend: Backend,
) -> tuple[Settings, Array, Gap | None]:
    """The settings and the shares from this measuring step until the next."""
    xp, old, last = backend.xp, state.tuner, state.settings
    if not isinstance(old, Gap) or reading is None:
        # Frozen: only the age, which μ encodes, still grows.
        window = 1 / (1 - last.averaging) + config.measure_every / WINDOW
        older = last._replace(averaging=1 - 1 / at_most(xp, window, OLDEST / WINDOW))
        return choose(xp, admitted.live, older, last), state.shares, None

    t = xp.astype(admitted.t, admitted.unit.dtype)
    zero = xp.zeros_like(t)
    first = first_gap(admitted.t, lambda value: zero + value)
    # A tensor that is held still would only dilute the disagreement.
    say = drive.relative(t, backend)
    muted = "overgrowth", "gap2", "base2", "own2"
    voiced = reading._replace(**{name: say * getattr(reading, name) for name in muted})
    total = Reading(*(xp.sum(x) for x in voiced))
    carried = old._replace(top_unit=_top_unit(xp, old, admitted, state.gauge.unit))
    steered, pace, reach = _steered(
        carried, total, admitted, zero + drive.strongest(xp, t), config, backend
    )
    new = choose(xp, admitted.t == 0, first._replace(top_unit=admitted.unit), steered)

    brake = _targets.brake(xp, new.means, reach, t)
    alpha = capped(xp, new.log_rate + xp.log(brake), admitted.unit, config)
    new = new._replace(log_rate=alpha - xp.log(brake))
    settings = Settings(
        step_size=xp.exp(alpha),
        momentum=1 - brake,
        discount=last.discount,
        averaging=new.age / (new.age + WINDOW),
        trend=_targets.trend(xp, new.means, t, config),
    )

    shares = state.shares
    if config.balance and shares.shape[0] > 1:
        pace = xp.where(admitted.t == 0, 0.0, pace)
        shares = balanced(shares, reading, pace, say, config, backend)
        if config.max_step_size is not None:
            shares = xp.exp(capped(xp, alpha + xp.log(shares), admitted.unit, config) - alpha)
    return choose(xp, admitted.live, (settings, shares, new), (last, state.shares, old))


def pull(xp: Namespace, now: Settings) -> Array:
    """The multiple of φ to add to a step. θ̄ moves by (1 − μ) φ a step."""
    return now.trend * at_most(xp, 1 - now.averaging, 0.03)


def _top_unit(xp: Namespace, old: Gap, admitted: Admitted, unit_before: Array) -> Array:
    """The size against which gradients count as faded."""
    t, steps = (xp.astype(n, old.age.dtype) for n in (admitted.t, admitted.t - old.last))
    # A unit that is chosen anew and lower means that the loss was rescaled, not that it converged.
    rescaled = at_least(xp, old.top_unit * (admitted.unit / unit_before), admitted.unit)
    top = at_most(xp, old.top_unit, rescaled)
    # A burst of huge gradients must not make all later ones look faded, so it rises slowly.
    return between(xp, admitted.gauge.unit, top * (1 - steps / (5 * t + 5000)), 2 * top)


def _steered(
    old: Gap,
    total: Reading,
    admitted: Admitted,
    multiplier: Array,
    config: Config,
    backend: Backend,
) -> tuple[Gap, Array, Array]:
    """Take in one reading. Also say how far it may move a setting, and give the reach.

    It is judged as if the multiplier were 1, or β would undo a schedule.
    """
    xp = backend.xp
    t, steps = (xp.astype(n, old.age.dtype) for n in (admitted.t, admitted.t - old.last))
    age = at_most(xp, old.age + steps, OLDEST)
    w = at_most(xp, old.readings / (old.readings + 1), MEMORY)

    # Neither a rate of long ago nor one batch with a huge gradient may fill the means.
    scale = xp.exp(old.log_rate) * xp.sqrt(at_least(xp, total.size2 / 8, 1.0))
    a, b = multiplier * total.progress / scale, xp.abs(total.curvature) / scale
    # A caller's clip evens out the norm, whose variation then shows in how hard the clip acts.
    surprise = between(xp, xp.log(total.passed) - old.means.log_passed, -2.0, 2.0)
    norm2 = admitted.norm2 * xp.exp(-2 * surprise)
    unrest = ((norm2 - 1) / (norm2 + 1)) ** 2
    s, log_passed = total.overgrowth / xp.sqrt(1 + total.size2 / 2), old.means.log_passed + surprise
    now = Means(a, a * a, b, s, s * s, total.gap2, total.base2, total.own2, unrest, log_passed)
    means = Means(*(mix(w, past, x) for past, x in zip(old.means, now, strict=True)))

    reach = _reach(xp, now, means, w)
    target = _targets.disagreement(xp, means, reach, t, age, config, backend.size())
    target = target * multiplier**1.5
    error = _error(xp, now, target, means.base2, old.means.gap2)
    # With this much ahead, steps are too short however they shake θ, as at the kinks of L1.
    least = at_most(xp, 0.35 * reach, 1.0)
    error = xp.where(means.a > FAR * means.b, at_least(xp, error, least), error)

    # The rate may change as a power of the age. It rises fast only on readings that agree.
    streak = mix(0.7, old.streak, between(xp, error, 0.0, 1.0))
    rise = at_most(xp, 0.2 + 2 * streak * streak, 0.8 * steps)
    pace = at_most(xp, 2 * steps / (age + 2), 0.7)
    change = between(xp, pace * error, -1.0, rise)
    # What was read at a much lower rate says little about this one.
    kept = xp.exp(-at_least(xp, change, 0.0))
    means = means._replace(a=kept * means.a, a2=kept * kept * means.a2, b=kept * means.b)

    # When gradients fade, as on separable data, normalized steps would wander on at full length.
    top_log_rate = at_least(xp, old.top_log_rate, old.log_rate)
    log_strength = xp.log(admitted.gauge.unit) - xp.log(old.top_unit) - math.log(FADED)
    faded, log_rate = log_strength < 0, old.log_rate + change
    log_rate = xp.where(faded, at_most(xp, log_rate, top_log_rate + 2 * log_strength), log_rate)

    # A θ̄ that lags has averaged over too much: forget, which also lets the rate move faster.
    lags = (reach > LAGGING) & (a > LAGGING * b)
    # When faded gradients come back, steps are too short to show even that. The means are stale.
    stalled = (old.log_rate < top_log_rate - 9) & (now.gap2 < 1e-6 * target * now.base2)
    stalled = stalled & ~faded
    cut = xp.where(stalled, 3.0, at_most(xp, 1.15 + 0.2 * reach, 3.0))
    younger = between(xp, age / cut, YOUNGEST, age)
    new = old._replace(
        last=admitted.t,
        log_rate=between(xp, log_rate, *LOG_RATES),
        age=xp.where((lags & ~faded) | stalled, younger, age),
        readings=xp.where(stalled, 0.0, old.readings + 1),
        streak=streak,
        top_log_rate=top_log_rate,
        means=means,
    )
    informative = (multiplier > 0) & xp.isfinite(sum(means, log_rate))
    if config.tracking:
        # Far from the unit, squares underflow or the mean squares no longer fit them.
        informative = informative & (total.size2 > NEGLIGIBLE**2) & (total.size2 < NEGLIGIBLE**-2)
    unchanged = old._replace(last=admitted.t, age=age), 0 * pace, 0 * pace
    return choose(xp, informative, (new, pace, reach), unchanged)


def _reach(xp: Namespace, now: Means, means: Means, w: Array) -> Array:
    """How far from θ̄ (0) through θ (1) the loss is lowest, at least."""
    error = _targets.scatter(xp, means) * xp.sqrt((1 - w) / (1 + w))
    sure = at_least(xp, means.a - DOUBT * error, 0.0)
    # The means trail a changing rate, so a reach above 1 must show in this reading too.
    b = at_least(xp, means.b, now.b)
    sure = at_most(xp, sure, at_least(xp, now.a, b))
    return ratio(xp, sure, at_least(xp, b, sure / LARGEST_REACH), 0.0)


def _error(xp: Namespace, now: Means, target: Array, mean_base2: Array, mean_gap2: Array) -> Array:
    """Newton's step on ln β near the target, since a disagreement grows as β².

    It is linear in the reading, so the rare batch that disagrees much counts in full, and a
    batch whose gradient is negligible moves nothing.
    """
    wanted = target * mean_base2
    typical = 2 * xp.sqrt(wanted) * xp.sqrt(at_least(xp, mean_gap2, 1e-4 * wanted))
    return between(xp, ratio(xp, target * now.base2 - now.gap2, typical, 0.0), -6.0, 3.0)
