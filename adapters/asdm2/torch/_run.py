"""The core's state for one packing of the parameters, and the default's step on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch

from asdm2core import Backend, Config, Info, State, averaged, init, step
from asdm2core._compat import Vector

from ._backend import backend_for
from ._compiler import Compiler
from ._packing import Groups, Packing


def is_preset(config: Config) -> bool:
    """Whether steps evaluate the loss at other points than θ."""
    return config.tuner == "hypergradient"


class Run:
    """The default trains the model's own weights, and keeps no copy of them.

    Attributes:
        holds_average: Whether the model holds θ̄, or else θ.
    """

    def __init__(self, groups: Groups, config: Config, compiler: Compiler) -> None:
        self.config, self._compiler, self._preset = config, compiler, is_preset(config)
        self.packing = Packing(groups, few_leaves=self._preset)
        self.holds_average = False
        self._aside: Vector = ()  # θ while the model holds θ̄
        self.state: State = init(self.packing.read(), config, backend=self._eager)

    def theta(self) -> Vector:
        return self._aside or self.packing.read()

    def average(self) -> Vector:
        theta_bar: Vector = averaged(self.theta(), self.state, backend=self._eager)
        return theta_bar

    @torch.no_grad()
    def hold(self, average: bool) -> None:
        """Put θ̄, or else θ, into the model. What the user has written there meanwhile stays."""
        if self.holds_average:
            triples = zip(self.packing.read(), self.average(), self._aside, strict=True)
            self.packing.write([torch.where(now == shown, x, now) for now, shown, x in triples])
            self._aside, self.holds_average = (), False
        if average:
            self._aside, self.holds_average = tuple(x.clone() for x in self.packing.read()), True
            self.packing.write(self.average())
        torch.clear_autocast_cache()

    def show(self) -> None:
        """Put back into the model what it holds between steps."""

    @contextmanager
    def holding_theta(self) -> Iterator[None]:
        """Hold θ for a while, even within `ASDM2.averaged`."""
        if not self.holds_average:
            yield
            return
        try:
            self.hold(False)
            yield
        finally:
            self.hold(True)

    def step(self, multipliers: list[Any], decays: list[Any]) -> Info:
        """Step along `.grad`, with each group's multiplier and weight decay."""
        packing, grads = self.packing, self.packing.grads()
        # As in torch.optim, a parameter without a gradient does not decay.
        pairs = zip(packing.settings(decays), grads, strict=True)
        with self.holding_theta():
            theta, self.state, info = step(
                packing.read(),
                self.state,
                self.config,
                gradient=packing.packed(grads),
                multiplier=packing.settings(multipliers),
                weight_decay=[0.0 if grad is None else decay for decay, grad in pairs],
                backend=self.backend(),
            )
            packing.write(theta)
        torch.clear_autocast_cache()
        return info

    def save_weights(self, shared: dict[str, Any], tensors: dict[Any, dict[str, Any]]) -> None:
        """Add to a checkpoint what the model's own does not hold."""

    def restore_weights(self, shared: dict[str, Any], tensors: dict[Any, dict[str, Any]]) -> None:
        """The inverse."""

    def backend(self) -> Backend:
        """The hooks for the next step."""
        size, device = self.packing.size, self.packing.device
        due = self._compiler.is_due(self.state.calls, size, device, self._preset)
        return self._compiled if due else self._eager

    @cached_property
    def _eager(self) -> Backend:
        return self._hooks(None)

    @cached_property
    def _compiled(self) -> Backend:
        return self._hooks(self._compiler.hook(dynamic=not self._preset))

    def _hooks(self, compiler: Any) -> Backend:
        layout, device, shards = self.packing.layout, self.packing.device, self.packing.shards
        return backend_for(layout, device, preset=self._preset, shards=shards, compiler=compiler)
