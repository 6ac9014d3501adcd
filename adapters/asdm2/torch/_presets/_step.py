"""A preset's step: the batch at θ, and then again at θ̄, at shifted points and for products."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from asdm2core import Info, measures
from asdm2core._compat import Vector

from .._buffers import Snapshot
from .._closure import Closure, evaluate
from .._errors import changing_batch, loss_scaling
from .._step import Step
from ._draws import Draws
from ._modules import Modules, graph_of, in_process_group
from ._products import NotExact, Products
from ._run import PresetRun

log = logging.getLogger("asdm2")


class PresetStep(Step):
    """Each call of a closure starts from the same buffers and draws. The first leaves its mark."""

    _run: PresetRun

    def __init__(
        self, run: Any, params: list[Tensor], module: nn.Module | None, notes: dict[str, Any]
    ) -> None:
        self._modules = run.modules = run.modules or Modules(module, params, notes)
        self._modules.steps += 1
        super().__init__(run, params, self._modules.buffers, self._modules.steps)
        self._notes, self._repeats = notes, bool(measures(run.state, run.config))
        self._parts: list[tuple[Closure, Draws]] = []
        self._true: Vector = ()  # g(θ) before the caller has clipped it
        self._loss: Any = None
        self._products: Products | None = None
        self._holds_theta = False
        self._modules.begin_statistics()
        for param in params:  # a preset could not evaluate the earlier ones again
            param.grad = None

    @contextmanager
    def micro_batch(self, again: Closure, *, whole: bool = False) -> Iterator[None]:
        call = partial(evaluate, again, self.params, whole=whole)
        with self._run.holding_theta(stay=whole), self._first_call():
            self._parts.append((call, Draws(self.params)))
            # cuDNN's RNN dropout has a state of its own, which it seeds anew after this.
            self._parts[-1][1].restore_devices()
            yield
        self._holds_theta = whole
        if self._repeats and not whole:
            with torch.no_grad():
                self._true = self._gradient()

    def note(self, loss: Any) -> None:
        if self._audit:
            self._modules.note_parameters(getattr(x, "variable", None) for x in graph_of(loss))

    def undo(self) -> None:
        super().undo()
        if self._holds_theta:
            self._run.show()

    def forget_earlier_micro_batches(self) -> None:
        del self._parts[:-1]

    @contextmanager
    def _first_call(self) -> Iterator[None]:
        modules = self._modules
        found: list[Snapshot] = []
        watching = (
            modules.watching(found) if self._audit and not modules.complete else nullcontext()
        )
        try:
            with watching, self._stance(), super()._first_call():
                yield
        finally:
            if found:  # begin again, as if their buffers had been known all along
                with torch.no_grad():
                    after = modules.buffers.snapshot(audit=True)
                    for snapshot in (*found, self._before):
                        snapshot.restore()
                    self._before = modules.buffers.snapshot(audit=True)
                    modules.begin_statistics()
                    after.restore()

    def _stance(self) -> AbstractContextManager[Any]:
        """Hooks see no compiled module, and all calls of one step must make the same draws."""
        hidden = self._modules.steps == 1 and not self._modules.named
        return torch.compiler.set_stance("force_eager") if hidden else nullcontext()

    def _move(self, multipliers: list[Any], decays: list[Any], average: bool) -> Info:
        run, modules = self._run, self._modules
        if not self._holds_theta:
            run.adopt_edits()
        self._holds_theta = True
        grads = zip(run.packing.params, run.packing.grads(), strict=True)
        run.unreached -= {p for p, grad in grads if grad is not None}
        step = partial(run.step_with, multipliers, decays, gradient=self._gradient())
        if self._repeats:
            self._true = self._true or step.keywords["gradient"]
            with self._unseen(), self._stance():
                info = self._measure(step)
        else:
            info = step()
        run.holds_average = average
        run.show()
        if modules.statistics and run.holds_average:
            modules.statistics.end(info)
        return info

    def _measure(self, step: Any) -> Info:
        modules, notes = self._modules, self._notes
        # FSDP2 has no second derivative.
        notes["exact"] &= not self._run.packing.shards
        if self._audit or not modules.repeatable:
            modules.repeatable |= self._check_repeats()
        if notes["exact"]:
            try:
                exact: Info = step(grad=self._gradient_at, hvp=self._product)
                return exact
            # All evaluations come before the arithmetic, so nothing has changed yet.
            except NotExact as reason:
                log.info("ASDM2 takes finite differences from now on: %s.", reason)
                notes["exact"] = False
        info: Info = step(grad=self._gradient_at)
        return info

    def _gradient(self) -> Vector:
        """Under DDP a `.grad` may be a view of a bucket that the next pass overwrites."""
        leaves = self._run.packing.packed(self._run.packing.grads())
        pairs = zip(leaves, self._run.packing.layout, strict=True)
        return tuple(x.clone() if len(shapes) == 1 else x for x, shapes in pairs)

    def _gradient_at(self, point: Vector) -> Vector:
        if point[0] is self._run.theta()[0]:
            return self._true
        self._products = None
        self._run.place(point)
        self._replay()
        if self._modules.statistics:  # the core asks for g(θ̄) before any shifted point
            self._modules.statistics.saw_average()
        return self._gradient()

    def _product(self, _: Vector, v: Vector) -> Vector:
        packing = self._run.packing
        if len(packing.params) < len(self.params):
            raise NotExact("parameters share their memory")
        if self._products is None:
            self._run.place(self._run.theta())
            self._products = Products(self._replay, packing.params, self._loss, self._audit)
        self._products.multiply(packing.views(v))
        return self._gradient()

    def _replay(self) -> Any:
        """Leave the gradient in `.grad`, and return what the last part returned."""
        self._before.restore()
        for param in self.params:
            param.grad = None
        loss = None
        for closure, draws in self._parts:
            draws.restore()
            try:
                loss = closure()
            except RuntimeError as error:
                if "unscale_()" in str(error):
                    raise loss_scaling() from error
                raise
        return loss

    @contextmanager
    def _unseen(self) -> Iterator[None]:
        """On leaving, generators, buffers and every `.grad` are as they were."""
        params = [*self.params, *self._modules.other_parameters]
        draws, grads = Draws(self.params), [p.grad for p in params]
        buffers = self._modules.buffers.snapshot(self._audit)
        for param in params:
            param.grad = None
        self.repeating = True
        try:
            yield
        finally:
            self.repeating = False
            buffers.restore()
            draws.restore()
            for param, grad in zip(params, grads, strict=True):
                param.grad = grad

    def _check_repeats(self) -> bool:
        """Compare two gradients at θ. False if they cannot tell, being zero or not finite."""
        run, shards = self._run, self._run.packing.shards
        run.place(run.theta())
        self._loss = self._replay()
        pairs = zip(self._true, self._gradient(), strict=True)
        norms = torch.stack([torch.stack([_norm(a), _norm(a - b)]) for a, b in pairs]).sum(0)
        size, change = (shards.sum_across(norms) if shards else norms).tolist()
        # A GPU adds in no fixed order, which in bfloat16 shows in the third digit.
        precise = all(x.is_cpu and x.itemsize >= 4 for x in self._true) and not in_process_group()
        if change > (1e-4 if precise else 3e-2) * size:
            raise changing_batch(change / size if size else change)
        return bool(0 < size + change < float("inf"))


def _norm(leaf: Tensor) -> Tensor:
    """The sum of magnitudes, since squares of tiny or huge gradients would not fit."""
    return leaf.abs().sum(dtype=torch.promote_types(leaf.dtype, torch.float32))
