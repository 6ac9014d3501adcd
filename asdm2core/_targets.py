"""How much shaking and how much trend suit a run, by what its readings say about the loss."""

from ._compat import Array, Namespace
from ._config import Config
from ._scalars import at_least, at_most, between, ratio
from ._state import Means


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
        target = target * (30 * unrest) ** 0.3 / (1 + (unrest / 0.42) ** 4)
    # It starts from 0, which spares a trained model.
    warm = t / (t + 40) + t / (t + 55) * ((1 + reach / 0.14) ** 1.4 - 1)
    return target * warm * xp.exp(0.22 * _quadratic(xp, means))


def trend(xp: Namespace, means: Means, t: Array, config: Config) -> Array:
    """The part of θ̄'s velocity to add to each step. Long runs drift more steadily."""
    odds = config.trend / (1 - config.trend) * (at_most(xp, t, 2e4) / 500 + 0.1) ** 0.35
    odds = odds * xp.exp(0.75 * _quadratic(xp, means))
    return at_most(xp, odds / (1 + odds), 0.9)


def _quadratic(xp: Namespace, means: Means) -> Array:
    """1/2 if shaking only adds to the gradient, as on a quadratic, where averaging undoes it.

    It is -1/2 if shaking only turns the gradient, which shows a loss that is far from quadratic.
    """
    growth = ratio(xp, means.own2 - means.base2, means.gap2 + 0.01 * means.base2, 0.0)
    return between(xp, growth, -0.5, 1.5) - 0.5
