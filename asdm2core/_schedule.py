"""Which kind of step a call is. The count of calls decides, so the host knows it unaided."""

from itertools import count
from typing import Any, NamedTuple

from ._compat import Namespace
from ._config import Config
from ._scalars import choose
from ._state import State

_LATE = 7 * 17


class Plan(NamedTuple):
    """Each field is a bool, or a traced one where the count is traced."""

    first: Any  # whether the default reads the weights that it starts from
    tune: Any  # whether the default takes an outer step, reads the slopes, and sets new rates
    follows: Any  # whether it did in the last step too
    late: Any  # whether it has come to do so seldom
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
        follows=not paper and _tunes(n - 1),
        late=not paper and (n <= 0) | (n > _LATE),
        check=paper or observe,
        measure=paper and state.tuner is not None,
        starting=starting,
        observe=whitens and observe,
        refresh=whitens and refresh,
    )


def measures(state: State, config: Config) -> Any:
    """Whether the next step will evaluate more than g(θ)."""
    return plan_of(state, config).measure


def calls_since_tuning(xp: Namespace, plan: Plan) -> Any:
    """For a step that tunes, and this one included."""
    return choose(xp, plan.follows, 1.0, choose(xp, plan.late, 4.0, 2.0))


def next_gap(calls: int) -> int:
    """The same for the next step that will tune, after this many calls."""
    following = next(filter(_tunes, count(calls + 1)))
    return following - next(filter(_tunes, count(following - 1, -1)))


def _tunes(n: Any) -> Any:
    """The first 40 calls, then 9 of each 17, then 5. An even spacing could fall in with batches."""
    early = (n > 0) & (n <= _LATE)
    return (early & ((n <= 40) | (n % 17 % 2 == 0))) | (n % 17 % 4 == 0)


def _due(n: Any, *early: tuple[int, int], every: int) -> Any:
    """Whether call n has a turn. Each early pair is a last call and the period until then."""
    due = n % every == 0
    for last, period in reversed(early):
        # A traced count wraps to negative numbers after 2^31 calls.
        within, beyond = (n > 0) & (n <= last), (n <= 0) | (n > last)
        due = (within & (n % period == 0)) | (beyond & due)
    return due
