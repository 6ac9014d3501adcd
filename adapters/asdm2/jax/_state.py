"""The state."""

from typing import Any, NamedTuple

import jax

import asdm2core
from asdm2core import Info, State


class ASDM2State(NamedTuple):
    core: State
    info: Info


def _find(state: Any) -> ASDM2State:
    nodes = jax.tree.leaves(state, is_leaf=lambda x: isinstance(x, ASDM2State))
    return next(x for x in nodes if isinstance(x, ASDM2State))


def averaged(params: Any, state: Any) -> Any:
    """θ̄, the running average of the parameters."""
    leaves, structure = jax.tree.flatten(params)
    return structure.unflatten(asdm2core.averaged(leaves, _find(state).core))


def info(state: Any) -> Info:
    """What the last step used."""
    return _find(state).info
