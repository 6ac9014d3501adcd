"""Calls to the user's gradient and product, with their results checked and in working precision."""

import math
from typing import Any, NamedTuple, Protocol

from ._backend import Backend
from ._checks import checked_vector, shaped_like
from ._compat import Array, Vector
from ._config import Config
from ._precision import cast, narrowed
from ._scalars import at_least, ratio


class Gradient(Protocol):
    """The gradient of this step's loss at a point, with the structure of θ."""

    def __call__(self, theta: Any, /) -> Any: ...


class Product(Protocol):
    """The Hessian of this step's loss at θ, times v."""

    def __call__(self, theta: Any, v: Any, /) -> Any: ...


class Evaluator(NamedTuple):
    """The caller's functions on one minibatch, over tuples of leaves."""

    given: Any  # θ in the caller's container
    theta: Vector
    grad: Any  # a `Gradient`, unless the step needs none
    grad_bar: Gradient | None
    hvp: Product | None
    dtype: Any
    config: Config
    backend: Backend

    def checked(self, name: str, value: Any) -> Vector:
        leaves = checked_vector(name, value, self.given, self.theta, self.backend)
        return cast(self.backend.xp, leaves, self.dtype)

    def gradient(self, point: Vector) -> Vector:
        return self.checked("grad", self.grad(shaped_like(self.given, point)))

    def first_gradient(self, given: Any) -> Vector:
        """The gradient to step along: the caller's, or else that at θ."""
        return self.gradient(self.theta) if given is None else self.checked("gradient", given)

    def gradient_at_average(self, theta_bar: Vector) -> Vector:
        if self.grad_bar is None:
            return self.gradient(theta_bar)
        return self.checked("grad_bar", self.grad_bar(shaped_like(self.given, theta_bar)))

    def product(self, v: Vector, g: Vector | None) -> Vector:
        """H v. A difference needs `g`, the gradient at θ."""
        xp, run = self.backend.xp, self.backend.run
        if self.hvp is not None:
            theta, v = (
                shaped_like(self.given, x) for x in (self.theta, narrowed(xp, v, self.theta))
            )
            return self.checked("hvp", self.hvp(theta, v))
        assert g is not None
        point, per_shift = run(_shifted, self.theta, v, self.config, self.backend)
        shifted_g = self.gradient(point)
        del point  # its memory is free for the difference
        return run(_difference, shifted_g, g, per_shift)


def _shifted(theta: Vector, v: Vector, config: Config, backend: Backend) -> tuple[Vector, Array]:
    """θ + e v, and 1 / e (0 for v = 0)."""
    xp, dtype = backend.xp, v[0].dtype
    wide = cast(xp, theta, dtype)
    # Next to large or coarsely stored parameters, the usual shift would round away.
    coarsest = max(float(xp.finfo(x.dtype).eps) for x in theta)
    resolution = min(math.sqrt(coarsest), 4 * coarsest + 1e-3)
    shift = at_least(xp, resolution * backend.largest(wide), config.difference)
    largest = backend.largest(v)
    e = ratio(xp, shift, largest, 0.0)
    # A vector of subnormal size carries no information.
    e = xp.where(xp.isfinite(e), e, 0.0)
    point = tuple(x + e * direction for x, direction in zip(wide, v, strict=True))
    return narrowed(xp, point, theta), ratio(xp, 1.0, e, 0.0)


def _difference(shifted_g: Vector, g: Vector, per_shift: Array) -> Vector:
    return tuple((after - before) * per_shift for after, before in zip(shifted_g, g, strict=True))
