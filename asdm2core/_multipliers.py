"""The caller's multiplier and weight decay."""

import math
from collections.abc import Sequence
from itertools import groupby
from numbers import Real
from typing import Any, NamedTuple

from ._backend import Backend
from ._compat import Array, Namespace, Vector, device


class Multipliers(NamedTuple):
    """Each is a scalar array, or has an entry for each tensor, or is None if it has no effect."""

    step: Array
    weight_decay: Array

    def __call__(self, normalized: Vector, theta: Vector, backend: Backend) -> Vector:
        """k (s g + decay θ). It is linear, so it turns (s H a, a) into its own derivative."""
        if self.weight_decay is not None:
            decayed = backend.scaled(theta, self.weight_decay)
            normalized = tuple(x + y for x, y in zip(normalized, decayed, strict=True))
        return normalized if self.step is None else backend.scaled(normalized, self.step)

    def largest_step(self, xp: Namespace) -> Any:
        return 1.0 if self.step is None else xp.max(self.step)

    def decay_over(self, divisor: Array) -> "Multipliers":
        """The same, with the weight decay divided."""
        decay = self.weight_decay
        return self if decay is None else Multipliers(self.step, decay / divisor)


def multipliers_of(step: Any, weight_decay: Any, like: Array, backend: Backend) -> Multipliers:
    """From `step`'s arguments. As arrays, they can change without a new compilation."""
    on = {"dtype": like.dtype, "device": device(like)}
    return Multipliers(
        _as_array(_by_tensor("multiplier", step, backend), 1.0, on, backend),
        _as_array(_by_tensor("weight_decay", weight_decay, backend), 0.0, on, backend),
    )


def checked_scalar(name: str, x: Any) -> Any:
    """A float, or a scalar array, whose value is not read."""
    number = type(x) is float or isinstance(x, Real)
    if not (0 <= float(x) < math.inf if number else getattr(x, "shape", 0) == ()):
        raise ValueError(f"{name} must be a finite scalar, 0 or more, but it is {x!r}.")
    return float(x) if number else x


def _by_tensor(name: str, value: Any, backend: Backend) -> list[Any]:
    """One value for all, or else one for each tensor."""
    if not isinstance(value, Sequence):
        return [checked_scalar(name, value)]
    values, counts = [checked_scalar(name, x) for x in value], list(map(len, backend.layout))
    if len(values) == len(counts):
        return [x for x, count in zip(values, counts, strict=True) for _ in range(count)]
    if len(values) != sum(counts):
        raise ValueError(
            f"{name} has {len(values)} entries, but theta has {len(counts)} arrays. "
            "Pass one number, or one for each array."
        )
    return values


def _as_array(values: list[Any], neutral: float, on: dict[str, Any], backend: Backend) -> Array:
    xp = backend.xp
    runs = [list(run) for _, run in groupby(values, lambda x: x if type(x) is float else (id(x),))]
    if len(runs) == 1:
        no_effect = type(values[0]) is float and values[0] == neutral
        return None if no_effect else xp.astype(xp.zeros((), **on) + values[0], on["dtype"])
    if all(type(run[0]) is float for run in runs):
        return backend.constant(xp, tuple(values), on)
    return xp.astype(xp.concat([xp.zeros((len(run),), **on) + run[0] for run in runs]), on["dtype"])
