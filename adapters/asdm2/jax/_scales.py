"""The multiplier and the weight decay: numbers or schedules, for all parameters or for groups."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from asdm2core import State

from .._multipliers import LEAST, warn_if_a_rate
from ._trees import Path, Tree, spread


def scales_now(name: str, given: Tree, params: Tree, paths: list[Path], core: State) -> list[Any]:
    """One scalar for each trained leaf. Python numbers stay so, and 0 and 1 then cost nothing."""

    def now(value: Any) -> Any:
        value = value(jnp.asarray(core.calls, jnp.int32)) if callable(value) else value
        return (
            value if isinstance(value, Real) else jnp.asarray(value).astype(core.gauge.unit.dtype)
        )

    values = spread(name, jax.tree.map(now, given), params)
    if missing := [path for path in paths if values[path] is None]:
        raise ValueError(f"{name} has no value for params{missing[0]}. Give a number.")
    return [values[path] for path in paths]


def check_scale(name: str, given: Tree) -> None:
    for value in jax.tree.leaves(given) or [given]:
        if callable(value) and _takes_a_tree(value):
            raise TypeError(
                f"{name} was given a function of the parameters, but a function here is a schedule "
                f"and gets the count of steps. Pass the tree itself, as in {name}="
                "jax.tree.map(lambda p: 0.01 * (p.ndim > 1), params)."
            )
        if isinstance(value, Real):
            # A mask's True would be a decay of 1.
            flag = name == "weight_decay" and isinstance(value, bool) and value
            valid = 0 <= float(value) < math.inf and not flag
        else:
            valid = callable(value) or getattr(value, "shape", None) == ()
        if not valid:
            raise ValueError(
                f"{name} must be a finite number, 0 or more, a schedule, or a tree of these, but "
                f"it holds {value!r}."
            )


def check_multiplier(given: Tree) -> None:
    check_scale("multiplier", given)
    values = jax.tree.leaves(given)
    if all(isinstance(x, Real) or callable(x) for x in values):
        with jax.ensure_compile_time_eval():
            peak = max(map(_peak, values))
        warn_if_a_rate(peak, "multiplier")


def _peak(value: Any) -> float:
    """A schedule's largest value, roughly; 1 if it depends on something traced."""
    if not callable(value):
        return float(value)
    peak = 0.0
    for count in (0, *(4**i for i in range(13))):
        now = value(jnp.asarray(count, jnp.int32))
        if isinstance(now, jax.core.Tracer) or (peak := max(peak, float(np.max(now)))) >= LEAST:
            return 1.0
    return peak


def _takes_a_tree(function: Callable[[Any], Any]) -> bool:
    """Whether it answers a dict with a container, as the masks of optax do."""
    try:
        return not jax.tree_util.all_leaves([function({"w": np.zeros((1, 1))})])
    except Exception:  # A schedule may refuse a dict in any way.
        return False
