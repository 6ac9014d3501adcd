"""Which kind of step a call is. The count of calls decides, so the host knows it unaided."""

from typing import Any, NamedTuple

from ._config import Config
from ._state import State


class Plan(NamedTuple):
    """Each field is a bool, or a traced one where the count is traced."""

    first: Any  # whether the default reads the weights that it starts from
    tune: Any  # whether the default takes an outer step, reads the slopes, and sets new rates
    since: Any  # the calls since it last did, a number
    follows: Any  # whether it did in the last step too
    check: Any  # whether the gradient's unit may be chosen anew
    measure: Any  # whether more than g(θ) is evaluated
    starting: Any  # whether start-up needs the curvature along the gradient
    observe: Any  # whether the matrix normalizer sees this gradient
    refresh: Any  # whether it takes new roots


def plan_of(state: State, config: Config) -> Plan:
    n = state.calls + 1
    paper = config.tuner == "hypergradient"
    starting = paper and state.tuner is not None and state.starting
    if isinstance(n, int):
        # Zero gradients prolong start-up, so this asks the device once, after t0 calls.
        starting = starting is not False and (n <= config.t0 or bool(starting))
    refresh = _due(n, (10, 5), (40, 10), (200, 27), (1020, 102), every=255)
    observe = refresh | _due(n, (20, 1), (200, 3), (1020, 12), every=17)
    whitens = bool(state.factors.roots)
    return Plan(
        first=not paper and n == 1,
        tune=not paper and _tunes(n),
        since=0 if paper else _since(n),
        follows=not paper and _tunes(n - 1),
        check=paper or observe,
        measure=paper and state.tuner is not None,
        starting=starting,
        observe=whitens and observe,
        refresh=whitens and refresh,
    )


def measures(state: State, config: Config) -> Any:
    """Whether the next step will evaluate more than g(θ)."""
    return plan_of(state, config).measure


def _tunes(n: Any) -> Any:
    """The first 40 calls, 9 of 17 until 119, then 5. An even spacing could fall in with batches."""
    return ((n > 0) & (n <= 40)) | ((n > 0) & (n <= 119) & (n % 17 % 2 == 0)) | (n % 17 % 4 == 0)


def _since(n: Any) -> Any:
    calls = 1
    for back in (3, 2, 1):
        calls = 1 + (1 - _tunes(n - back)) * calls
    return calls


def _due(n: Any, *early: tuple[int, int], every: int) -> Any:
    """Whether call n has a turn. Each early pair is a last call and the period until then."""
    due = n % every == 0
    for last, period in reversed(early):
        # A traced count wraps to negative numbers after 2^31 calls.
        within, beyond = (n > 0) & (n <= last), (n <= 0) | (n > last)
        due = (within & (n % period == 0)) | (beyond & due)
    return due
