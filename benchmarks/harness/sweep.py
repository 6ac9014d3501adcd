"""A sweep of rates, half a decade apart, that widens until its best is not at an end."""

import math
from collections.abc import Mapping

_REACH = 10  # A sweep that is still improving five decades out will not turn.


def _rate(index: int) -> float:
    return float(f"{10 ** (index / 2):.3g}")


def _index(rate: float) -> int:
    return round(2 * math.log10(rate))


def missing_rates(losses: Mapping[float, float], guess: float, side: int = 2) -> list[float]:
    """Return the rates to try next, given the loss at each rate tried so far.

    The first are `guess` and `side` rates on either side of it.
    """
    centre = _index(guess)
    first = [_rate(index) for index in range(centre - side, centre + side + 1)]
    if untried := [rate for rate in first if rate not in losses]:
        return untried
    best = _index(_lowest(losses))
    if abs(best - centre) >= _REACH:
        raise ValueError(f"The sweep around {guess} has no best rate; check the task's loss.")
    return [_rate(index) for index in (best - 1, best + 1) if _rate(index) not in losses]


def _lowest(losses: Mapping[float, float]) -> float:
    # Ties go to the smaller rate, so a sweep in which every run diverged widens downward.
    return min(sorted(losses), key=losses.__getitem__)


def best_rate(losses: Mapping[float, float], guess: float, side: int = 2) -> float | None:
    """Return the rate with the lowest loss, or None while the sweep is unfinished."""
    return None if missing_rates(losses, guess, side) else _lowest(losses)
