"""A preset's θ, which the model holds only within a step, and its way into and out of the model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from asdm2core import Config, Info, step
from asdm2core._compat import Vector

from .._compiler import Compiler
from .._packing import Groups, real
from .._run import Run
from .._shards import as_shard, cut
from ._modules import Modules


class PresetRun(Run):
    """A run with a packed copy of θ.

    Attributes:
        unreached: The parameters that have never had a gradient, which weight decay spares.
        modules: Those that the closure calls, once a step has begun.
    """

    def __init__(self, groups: Groups, config: Config, compiler: Compiler) -> None:
        super().__init__(groups, config, compiler)
        self._aside = tuple(x.clone() for x in self.packing.read())
        self.unreached = set(self.packing.params)
        self.modules: Modules | None = None

    @torch.no_grad()
    def hold(self, average: bool) -> None:
        self.adopt_edits()
        self.holds_average = average
        self.show()

    @torch.no_grad()
    def show(self) -> None:
        self.place(self.average() if self.holds_average else self._aside)

    def place(self, point: Vector) -> None:
        """Write a point into the model. Autocast and FSDP2 may keep copies of the last."""
        self.packing.write(point)
        torch.clear_autocast_cache()
        for module in self.modules.sharded if self.modules else ():
            module.reshard()

    def adopt_edits(self, *, at_theta: bool = False) -> None:
        """Move θ and θ̄ by whatever has changed in the model since we last wrote to it."""
        shifted = self.holds_average and not at_theta
        rows = self._aside, self.state.residual, self.state.phi, self.packing.read()
        shown = self.average() if shifted else self._aside
        for x, lost, phi, now, before in zip(*rows, shown, strict=True):
            if x.is_cpu and before.equal(now):  # asking a GPU would make the host wait
                continue
            same, new = before == now, now + phi if shifted else now
            if lost is not None:
                torch.where(same, lost, (new - new.to(x.dtype)).to(lost.dtype), out=lost)
            torch.where(same, x, new.to(x.dtype), out=x)

    @contextmanager
    def holding_theta(self, *, stay: bool = False) -> Iterator[None]:
        """What a forward pass writes to the weights lasts. With `stay`, θ stays for the move."""
        with torch.no_grad():
            self.adopt_edits()
        try:
            with torch.no_grad():
                self.place(self._aside)
            yield
            with torch.no_grad():
                self.adopt_edits(at_theta=True)
        except BaseException:
            self.show()
            raise
        if not stay:
            self.show()

    def step_with(self, multipliers: list[Any], decays: list[Any], **evaluations: Any) -> Info:
        """The core's step, which writes the new θ over the old."""
        pairs = zip(self.packing.settings(decays), self.packing.params, strict=True)
        _, self.state, info = step(
            self._aside,
            self.state,
            self.config,
            multiplier=self.packing.settings(multipliers),
            weight_decay=[0.0 if p in self.unreached else decay for decay, p in pairs],
            backend=self.backend(),
            **evaluations,
        )
        return info

    def save_weights(self, shared: dict[str, Any], tensors: dict[Any, dict[str, Any]]) -> None:
        shared["holds_average"] = self.holds_average
        for param, theta in self._views():
            reached = torch.tensor(param not in self.unreached)
            tensors[param] |= {"theta": as_shard(theta, real(param)), "reached": reached}

    def restore_weights(self, shared: dict[str, Any], tensors: dict[Any, dict[str, Any]]) -> None:
        for param, theta in self._views():
            theta.copy_(cut(tensors[param]["theta"], real(param)))
        self.unreached = {p for p in self.packing.params if not tensors[p]["reached"]}
        self.holds_average = shared["holds_average"]

    def _views(self) -> Iterator[tuple[Tensor, Tensor]]:
        return zip(self.packing.params, self.packing.views(self._aside), strict=True)
