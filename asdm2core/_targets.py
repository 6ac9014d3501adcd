"""How much shaking, momentum and trend suit a run, by what its readings say about the loss."""

from ._compat import Array, Namespace
from ._config import Config
from ._scalars import at_least, at_most, between, ratio
from ._state import Means

BRAKE = 5.5  # 1 − λ is this over the root of the count of steps

# How strongly each sign in the readings acts. At 0 it is ignored.
OVERGROWTH = 1.0
QUADRATIC = 1.0
UNREST = 1.0
EXCESS = 0.2
OSCILLATION = 0.4


def disagreement(
    xp: Namespace, means: Means, reach: Array, t: Array, age: Array, config: Config, size: int
) -> Array:
    """The disagreement to steer for."""
    # Larger models, language models above all, do best with less shaking.
    target = config.disagreement * max(size / 2000, 1) ** -0.2 * (age / 1000 + 0.2) ** 0.06
    if config.tracking:
        # A norm that varies comes from the few examples that are still wrong, whose gradients
        # disagree long before the fit suffers. One that varies wildly comes from tiny batches.
        unrest = at_least(xp, means.unrest, 0.002)
        target = target * ((30 * unrest) ** 0.3 / (1 + (unrest / 0.42) ** 4)) ** UNREST
    # Shaking that stands out from the noise of a batch is more than averaging can undo.
    excess = between(xp, ratio(xp, means.b, scatter(xp, means), 1.0), 1 / 7, 7.0)
    # It starts from 0, which spares a trained model.
    warm = t / (t + 40) + t / (t + 55) * ((1 + reach / 0.14) ** 1.4 - 1)
    shape = 0.22 * _quadratic(xp, means) - _overgrowth(xp, means, t)
    return target * warm * excess**-EXCESS * xp.exp(shape)


def brake(xp: Namespace, means: Means, reach: Array, t: Array) -> Array:
    """1 − λ. If θ swings across a valley while θ̄ still has far to go, it needs more momentum."""
    swing = between(xp, ratio(xp, means.gap2, means.base2, 1.0), 1.0, 20.0)
    eased = xp.exp(-OSCILLATION * at_most(xp, reach, 1.0) * xp.log(swing))
    return at_least(xp, BRAKE * eased / xp.sqrt(t + 100), 0.05)


def trend(xp: Namespace, means: Means, t: Array, config: Config) -> Array:
    """The part of θ̄'s velocity to add to each step. Long runs drift more steadily."""
    odds = config.trend / (1 - config.trend) * (at_most(xp, t, 2e4) / 500 + 0.1) ** 0.35
    shape = 0.75 * _quadratic(xp, means) - 1.2 * _overgrowth(xp, means, t)
    if config.tracking:
        # With tiny batches the velocity is mostly that of a few outliers.
        shape = shape - 8 * UNREST * means.unrest**2
    odds = odds * xp.exp(shape)
    return at_most(xp, odds / (1 + odds), 0.9)


def scatter(xp: Namespace, means: Means) -> Array:
    """The standard deviation of A. A fifth of the squared mean distrusts the first readings."""
    return xp.sqrt(at_least(xp, means.a2 - 0.8 * means.a**2, 0.0))


def _quadratic(xp: Namespace, means: Means) -> Array:
    """1/2 if shaking only adds to the gradient, as on a quadratic, where averaging undoes it.

    It is -1/2 if shaking only turns the gradient, which shows a loss that is far from quadratic.
    """
    growth = ratio(xp, means.own2 - means.base2, means.gap2 + 0.01 * means.base2, 0.0)
    return QUADRATIC * (between(xp, growth, -0.5, 1.5) - 0.5)


def _overgrowth(xp: Namespace, means: Means, t: Array) -> Array:
    """Above 0 if shaking has made θ̄ larger than it should be, which no averaging undoes.

    A run that is still learning wants θ̄ somewhat larger. At first, the size of θ̄ is not the
    rate's doing.
    """
    agreement = between(xp, ratio(xp, means.s, xp.sqrt(means.s2), 0.0), -1.0, 1.0)
    beyond_doubt = 3 * at_least(xp, agreement, 0.0) ** 3
    return OVERGROWTH * (agreement + 0.2 + beyond_doubt) * t / (t + 100)
