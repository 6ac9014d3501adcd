"""The default's tuning of the rate β / (1 − λ) and of the averaging, from one reading at a time.

The *reach* A / B says how much a longer step would gain, but it is noisy. The *disagreement* of
the two gradients says how hard the steps shake θ, and is not. The rate is steered until the
disagreement meets a target, which a reach beyond doubt raises. Time is counted by the *age*: the
steps taken, less those forgotten when θ̄ lagged. docs/default.md has the equations.
"""

import math
from typing import Any

from ._backend import Backend
from ._compat import Array, Namespace
from ._config import Config
from ._gauge import Admitted
from ._normalizer import capped
from ._reading import Reading
from ._scalars import at_least, at_most, between, choose, mix, ratio
from ._state import Gap, Means, Settings, State, first_gap

LOG_RATES = math.log(1e-30), math.log(1e10)  # beyond these, φ and its products leave float32
WINDOW = 8.0  # θ̄ averages over about 1 / WINDOW of the age
YOUNGEST = 12.0  # forgetting leaves enough of a window to average out an oscillation
OLDEST = 1e6  # keeps μ apart from 1 in float32
MEMORY = 0.9  # of the means of readings, for each measurement
DOUBT = 1.5  # standard errors taken off the mean of A
LARGEST_REACH = 100.0
LAGGING = 0.6  # above a reach of 1/2, θ is better than θ̄
FADED = 3e-5  # gradients below this share of their largest size slow the steps down


def adjust(
    state: State,
    reading: Reading | None,
    admitted: Admitted,
    multiplier: Any,
    config: Config,
    backend: Backend,
) -> tuple[Settings, Gap | None]:
    """The settings from this measuring step until the next."""
    xp, old, last = backend.xp, state.tuner, state.settings
    if not isinstance(old, Gap) or reading is None:
        # Frozen: only the age, which μ encodes, still grows.
        window = 1 / (1 - last.averaging) + config.measure_every / WINDOW
        averaging = 1 - 1 / at_most(xp, window, OLDEST / WINDOW)
        return choose(xp, admitted.live, last._replace(averaging=averaging), last), None

    t = xp.astype(admitted.t, admitted.unit.dtype)
    zero = xp.zeros_like(t)
    first = first_gap(admitted.t, lambda value: zero + value)._replace(top_unit=admitted.unit)
    # Larger models, language models above all, do best with less shaking.
    disagreement = config.disagreement * max(backend.size() / 2000, 1) ** -0.2
    steered = _steered(xp, old, reading, admitted, zero + multiplier, disagreement)
    new = choose(xp, admitted.t == 0, first, steered)

    brake = at_least(xp, 4.7 / xp.sqrt(t + 100), 0.05)  # 1 − λ
    alpha = capped(xp, new.log_rate + xp.log(brake), admitted.unit, config)
    new = new._replace(log_rate=alpha - xp.log(brake))
    settings = Settings(xp.exp(alpha), 1 - brake, last.discount, new.age / (new.age + WINDOW))
    return choose(xp, admitted.live, (settings, new), (last, old))


def trend(xp: Namespace, now: Settings, config: Config) -> Array:
    """The multiple of φ to add to the momentum. θ̄ moves by (1 − μ) φ a step."""
    return config.trend * (1 - now.momentum) * at_most(xp, 1 - now.averaging, 0.05)


def _steered(
    xp: Namespace,
    old: Gap,
    reading: Reading,
    admitted: Admitted,
    multiplier: Array,
    disagreement: float,
) -> Gap:
    """Take in one reading. It is judged as if the multiplier were 1, or β would undo a schedule."""
    t, steps = (xp.astype(n, old.age.dtype) for n in (admitted.t, admitted.t - old.last))
    age = at_most(xp, old.age + steps, OLDEST)
    w = at_most(xp, old.readings / (old.readings + 1), MEMORY)

    # Neither a rate of long ago nor one batch with a huge gradient may fill the means.
    scale = xp.exp(old.log_rate) * xp.sqrt(at_least(xp, reading.size2 / 8, 1.0))
    a, b = multiplier * reading.progress / scale, xp.abs(reading.curvature) / scale
    now = Means(a, a * a, b, reading.gap2, reading.base2)
    means = Means(*(mix(w, past, x) for past, x in zip(old.means, now, strict=True)))

    reach = _reach(xp, now, means, w)
    # The target starts from 0, which spares a trained model. Evidence of a reach counts sooner.
    share = t / (t + 115) + t / (t + 50) * ((1 + reach / 0.3) ** 1.3 - 1)
    target = disagreement * (age / 1000 + 0.2) ** 0.13 * share * multiplier**1.5
    error = _error(xp, now, target, means.base2, old.means.gap2)
    # With this much ahead, steps are too short however they shake θ, as at the kinks of L1.
    error = xp.where(means.a > 2 * means.b, at_least(xp, error, at_most(xp, reach / 4, 0.5)), error)

    # The rate may change as a power of the age. It rises fast only on readings that agree.
    streak = mix(0.7, old.streak, between(xp, error, 0.0, 1.0))
    rise = at_most(xp, 0.2 + 2 * streak * streak, 0.7 * steps)
    change = between(xp, at_most(xp, 3 * steps / (age + 2), 0.7) * error, -1.0, rise)
    # What was read at a much lower rate says little about this one.
    kept = xp.exp(-at_least(xp, change, 0.0))
    means = means._replace(a=kept * means.a, a2=kept * kept * means.a2, b=kept * means.b)

    # When gradients fade, as on separable data, normalized steps would wander on at full length.
    # A burst of huge gradients must not make all later ones look faded, so the top rises slowly.
    unit = admitted.gauge.unit
    top_unit = between(xp, unit, old.top_unit * (1 - steps / (t + 1000)), 2 * old.top_unit)
    top_log_rate = at_least(xp, old.top_log_rate, old.log_rate)
    log_strength = xp.log(unit) - xp.log(top_unit) - math.log(FADED)
    faded, log_rate = log_strength < 0, old.log_rate + change
    log_rate = xp.where(faded, at_most(xp, log_rate, top_log_rate + log_strength), log_rate)

    # A θ̄ that lags has averaged over too much: forget, which also lets the rate move faster.
    lags = (reach > LAGGING) & (a > LAGGING * b) & ~faded
    younger = between(xp, age / at_most(xp, 1.2 + 0.4 * reach, 3.0), YOUNGEST, age)
    new = Gap(
        last=admitted.t,
        log_rate=between(xp, log_rate, *LOG_RATES),
        age=xp.where(lags, younger, age),
        readings=old.readings + 1,
        streak=streak,
        top_log_rate=top_log_rate,
        top_unit=top_unit,
        means=means,
    )
    informative = (multiplier > 0) & xp.isfinite(means.a2 + means.b + log_rate)
    return choose(xp, informative, new, old._replace(last=admitted.t, age=age))


def _reach(xp: Namespace, now: Means, means: Means, w: Array) -> Array:
    """How far from θ̄ (0) through θ (1) the loss is lowest, at least."""
    # Keeping a fifth of the squared mean in the variance distrusts the first few readings.
    variance = at_least(xp, means.a2 - 0.8 * means.a**2, 0.0)
    sure = at_least(xp, means.a - DOUBT * xp.sqrt(variance * (1 - w) / (1 + w)), 0.0)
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
