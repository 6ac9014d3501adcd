"""Which kind of step a call is. The count of calls decides, so the host knows it unaided."""

from typing import Any, NamedTuple

from ._config import Config
from ._state import State


class Plan(NamedTuple):
    """Each field is a bool, or a traced one where the count is traced."""

    check: Any  # whether the gradient's unit may be chosen anew
    measure: Any  # whether more than g(θ) is evaluated
    starting: Any  # whether start-up needs the curvature along the gradient
    observe: Any  # whether the matrix normalizer sees this gradient
    refresh: Any  # whether it takes new roots


def plan_of(state: State, config: Config) -> Plan:
    n = state.calls + 1
    if config.tuner == "hypergradient":
        check = True
    else:
        check = (n <= 16) | ((n <= 200) & (n % 4 == 0)) | (n % config.measure_every == 0)
    starting = config.tuner == "hypergradient" and state.tuner is not None and state.starting
    if isinstance(n, int):
        # Zero gradients prolong start-up, so this asks the device once, after t0 calls.
        starting = starting is not False and (n <= config.t0 or bool(starting))
    whitens = bool(state.factors.roots)
    return Plan(
        check=check,
        measure=state.tuner is not None and check,
        starting=starting,
        observe=whitens and (n <= 200) | (n % 2 == 0),
        refresh=whitens
        and ((n <= 40) & (n % 4 == 0)) | ((n <= 200) & (n % 20 == 0)) | (n % 100 == 0),
    )


def measures(state: State, config: Config) -> Any:
    """Whether the next step will evaluate more than g(θ)."""
    return plan_of(state, config).measure
