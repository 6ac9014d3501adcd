"""The settings of a run. They never change while it lasts; what is learned lives in `State`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal

PAPER_ONLY = frozenset({"nesterov", "delta", "t0", "lambda_min", "c", "difference"})


@dataclass(frozen=True, kw_only=True)
class Config:
    """Settings of ASDM2. `Config()` is the best that we have measured and needs no argument.

    Attributes:
        weight_decay: Decoupled decay as in AdamW: θ shrinks by `rate * weight_decay` a step.
            In the default that rate is capped near AdamW's usual ones.
        clip_norm: Scale a gradient down to this global norm.
        max_step_size: A cap on β.
        normalizer: The map s. "matrix" whitens each weight matrix and then acts as "diagonal",
            which is the paper's (28); "none" is s = 1.
        block: The widest group of rows or columns that "matrix" whitens together.
        tuner: "slope" needs one gradient a step. "hypergradient" is Algorithm 1.
        rho: ρ, the decay of running averages.
        eps: ε of (28).
        tracking: How fast the unit in which gradients are held follows their size; 0 fixes it.

    Attributes that only the "hypergradient" tuner takes:
        nesterov: Step from the look-ahead point, as the accelerated gradient does.
        delta: δ, how far one step moves ln β.
        t0: Steps of start-up.
        lambda_min: The floor of λ.
        c: C, the bound on the sensitivities.
        difference: The largest entry of the shift that a finite difference gives θ.
    """

    weight_decay: float = 0.0
    clip_norm: float | None = None
    max_step_size: float | None = None
    normalizer: Literal["matrix", "diagonal", "none"] = "matrix"
    block: int = 64
    nesterov: bool = False
    tuner: Literal["slope", "hypergradient"] = "slope"
    rho: float = 0.9875
    eps: float = 1e-16
    tracking: float = 0.15
    delta: float = 5e-4
    t0: int = 10
    lambda_min: float = 0.5
    c: float = 1e8
    difference: float = 0.01

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            kind, allows, wanted = _RULES[field.name]
            if value is None and field.default is None:
                continue
            is_kind = isinstance(value, _ACCEPTED[kind]) and isinstance(value, bool) == (
                kind is bool
            )
            if not (is_kind and allows(value)):
                raise ValueError(f"Config: {field.name} must be {wanted}, but it is {value!r}.")
            # A NumPy scalar would promote float32 state, and would not export as a plain number.
            object.__setattr__(self, field.name, kind(value))
        self._refuse_unused()

    def _refuse_unused(self) -> None:
        """No setting is ignored in silence."""
        changed = {x.name for x in fields(self) if getattr(self, x.name) != x.default}
        unused = sorted(changed & PAPER_ONLY) + ["normalizer='none'"] * (self.normalizer == "none")
        if unused and self.tuner != "hypergradient":
            raise ValueError(
                f"Config: {unused[0]} is for the paper's tuner, and the default has no use for it. "
                "Leave it out, or pass it to Config.paper."
            )

    @classmethod
    def paper(cls, variant: Literal["b", "n"], **overrides: Any) -> "Config":
        """Algorithm 1 with the paper's coefficients: "b" is bare, "n" normalizes as Adam does.

        >>> Config.paper("n", delta=0.005).normalizer
        'diagonal'
        """
        if variant not in ("b", "n"):
            raise ValueError(f"Config.paper: variant must be 'b' or 'n', but it is {variant!r}.")
        preset: dict[str, Any] = {
            "normalizer": "diagonal" if variant == "n" else "none",
            "tuner": "hypergradient",
            "rho": 0.999,
            "eps": 1e-8,
            "tracking": 0.0,
        }
        return cls(**(preset | overrides))


_Rule = tuple[type, Callable[[Any], bool], str]


def _one_of(*names: str) -> _Rule:
    return str, lambda x: x in names, " or ".join(map(repr, names))


_ACCEPTED: dict[type, type] = {float: Real, int: Integral, str: str, bool: bool}
_POSITIVE: _Rule = (float, lambda x: 0 < x < math.inf, "a finite number above 0")
_NOT_NEGATIVE: _Rule = (float, lambda x: 0 <= x < math.inf, "a finite number, 0 or more")
_FRACTION: _Rule = (float, lambda x: 0 <= x < 1, "a number from 0 up to but not including 1")
_COUNT: _Rule = (int, lambda x: x >= 1, "a whole number, 1 or more")
_RULES: dict[str, _Rule] = {
    "weight_decay": _NOT_NEGATIVE,
    "clip_norm": _POSITIVE,
    "max_step_size": _POSITIVE,
    "normalizer": _one_of("matrix", "diagonal", "none"),
    "block": _COUNT,
    "nesterov": (bool, lambda x: True, "True or False"),
    "tuner": _one_of("slope", "hypergradient"),
    "delta": _NOT_NEGATIVE,
    "rho": (float, lambda x: 0 < x < 1, "a number above 0 and below 1"),
    "eps": _POSITIVE,
    "tracking": _FRACTION,
    "t0": _COUNT,
    "lambda_min": _FRACTION,
    "c": _POSITIVE,
    "difference": _POSITIVE,
}
