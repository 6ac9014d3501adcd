"""θ and the core's state for one set of parameters, and their way into and out of the model."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from asdm2core import Config, Info, State, averaged, init, step
from asdm2core._schedule import plan_of

from ._engines import Engine
from ._flat import Flat
from ._tree import mapped
from ._weights import Groups, Weights


class Run:
    """Three packed copies of the weights, and the state.

    `theta` is θ. `held` is what the last step left in the model: it shows edits, and it is the
    way back from a step that fails. `gradient` is g(θ) within a step, and scratch before that.
    """

    def __init__(self, weights: Weights, config: Config, engine: Engine) -> None:
        self.weights, self.config, self.engine = weights, config, engine
        self.theta, self.held = (weights.flat().read(weights.tensors()) for _ in range(2))
        self.gradient = weights.flat()
        self._theta, self._held, self._gradient = (
            mapped(engine.array, flat.leaves) for flat in (self.theta, self.held, self.gradient)
        )
        self.state: State = init(self._theta, config, backend=engine.backend)
        self.holds_average = False

    def measures(self) -> bool:
        """Whether the next step evaluates more than g(θ)."""
        return bool(plan_of(self.state, self.config).measure)

    def adopt_edits(self) -> None:
        """Move θ and θ̄ by whatever has changed in the model since we last wrote to it."""
        self.gradient.read(self.weights.tensors())
        pairs = zip(self._gradient, self._held, strict=True)
        if self.weights.device.type == "cpu" and all((a == b).all() for a, b in pairs):
            return
        phi = self.state.phi if self.holds_average else None
        theta, residual = self.engine.backend.run(
            edited,
            self._theta,
            self.state.residual,
            phi,
            self._held,
            self._gradient,
            self.engine.backend.xp,
        )
        self.engine.assign(self._theta, theta)
        self.engine.assign(self._held, self._gradient)
        self.state = self.state._replace(residual=residual)

    def hold(self, average: bool) -> None:
        """Make θ̄, or else θ, what the model is to hold between steps."""
        backend = self.engine.backend
        point = averaged(self._theta, self.state, backend=backend) if average else self._theta
        self.engine.assign(self._held, point)
        self.holds_average = average

    def place(self, point: Flat) -> None:
        """Write a point into the model."""
        point.write(self.weights.tensors())

    def flat(self, leaves: Any) -> Flat:
        """A point or a direction from the core, with a view for each parameter."""
        return Flat(mapped(self.engine.tensor, tuple(leaves)), self.theta.layout)

    def collect(self) -> Any:
        """A new copy of the model's `.grad`, for the core."""
        leaves = self.theta.blank().read(self.weights.gradients()).leaves
        return mapped(self.engine.array, leaves)

    def step(self, groups: Groups, **callables: Callable[..., Any] | None) -> Info:
        """Step along the `.grad` in the model. `grad` serves every point but θ."""
        self.gradient.read(self.weights.gradients())
        engine, elsewhere = self.engine, callables.pop("grad", None)
        multiplier, weight_decay = self.weights.drive(groups)

        def grad(point: Any) -> Any:
            return self._gradient if point[0] is self._theta[0] else elsewhere(point)  # type: ignore[misc]

        theta, self.state, info = step(
            self._theta,
            self.state,
            self.config,
            grad=grad,
            multiplier=engine.scalars("lr", multiplier),
            weight_decay=engine.scalars("weight_decay", weight_decay),
            backend=engine.backend,
            **callables,  # type: ignore[arg-type]
        )
        engine.assign(self._theta, theta)
        return info


def edited(theta: Any, residual: Any, phi: Any, held: Any, now: Any, xp: Any) -> tuple[Any, Any]:
    """θ and its rounding residual, with new values where the model differs from what it held."""
    leaves = []
    for i, (x, lost, before, after) in enumerate(zip(theta, residual, held, now, strict=True)):
        same, wide = before == after, after if phi is None else after + phi[i]
        new = wide if lost is None else xp.astype(wide, x.dtype)
        if lost is not None:
            lost = xp.where(same, lost, xp.astype(wide, lost.dtype) - new)
        leaves.append((xp.where(same, x, new), lost))
    new_theta, new_residual = zip(*leaves, strict=True)
    return new_theta, new_residual
