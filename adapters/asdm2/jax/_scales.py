"""The multiplier and the weight decay: numbers or schedules, for all parameters or for groups."""

import math
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp

from asdm2core import State

from ._trees import Path, Tree, spread


def scales_now(name: str, given: Tree, params: Tree, paths: list[Path], core: State) -> list[Any]:
    """One scalar for each trained leaf. Python numbers stay so, and 0 and 1 then cost nothing."""

    def now(value: Any) -> Any:
        value = value(jnp.asarray(core.calls, jnp.int32)) if callable(value) else value
        return value if isinstance(value, Real) else jnp.asarray(value).astype(core.phi[0].dtype)

    values = spread(name, jax.tree.map(now, given), params)
    if missing := [path for path in paths if path not in values]:
        raise ValueError(f"{name} has no value for params{missing[0]}. Give a number.")
    return [values[path] for path in paths]


def check_scale(name: str, given: Tree) -> None:
    for value in jax.tree.leaves(given) or [given]:
        if isinstance(value, Real):
            valid = 0 <= float(value) < math.inf
        else:
            valid = callable(value) or getattr(value, "shape", None) == ()
        if not valid:
            raise ValueError(
                f"{name} must be a finite number, 0 or more, a schedule, or a tree of these, but "
                f"it holds {value!r}."
            )
