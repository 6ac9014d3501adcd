"""The calls of the closure after a step's first: at θ̄, at shifted points and for products."""

import logging
from dataclasses import dataclass
from typing import Any

import torch

from asdm2core import Info

from ._closure import Replay
from ._flat import Flat
from ._modules import Modules, in_process_group
from ._products import NotExact, Products
from ._refusals import changing_batch
from ._run import Loss, Run
from ._weights import Groups

log = logging.getLogger("asdm2")

AUDITED_STEPS = 4  # the sensitivities, and so their products, are zero for the first two


@dataclass
class Findings:
    """What the steps so far have shown about the closure."""

    exact: bool  # whether autograd gives its Hessian products
    repeatable: bool = False  # whether it has been seen to give the same gradient twice
    steps: int = 0


class Passes:
    """A step that evaluates its batch again.

    `true` is g(θ). It differs from `run.gradient`, along which the step goes, if that was clipped.
    """

    def __init__(
        self, run: Run, modules: Modules, replay: Replay, findings: Findings, true: Flat
    ) -> None:
        self._run, self._modules, self._replay, self._findings = run, modules, replay, findings
        self._true = true
        self._loss: Any = None
        self._products: Products | None = None
        self._seen_average = False

    def step(self, groups: Groups, average: bool) -> Info:
        run, findings = self._run, self._findings
        findings.steps += 1
        # FSDP2 has no second derivative.
        findings.exact &= not run.weights.shards
        with self._replay.unseen():
            if not findings.repeatable:
                findings.repeatable = self._repeats()
            if findings.exact:
                try:
                    return run.step(
                        groups, average, Loss(self._true, self._gradient, self._product)
                    )
                # All evaluations come before the arithmetic, so nothing has changed yet.
                except NotExact as reason:
                    log.info("ASDM2 takes finite differences from now on: %s.", reason)
                    findings.exact = False
            return run.step(groups, average, Loss(self._true, self._gradient, None))

    def _gradient(self, point: Flat) -> Flat:
        self._products = None
        self._run.place(point)
        self._replay()
        # The core asks for g(θ̄) before any shifted point.
        if not self._seen_average and self._modules.statistics:
            self._seen_average = True
            self._modules.statistics.saw_average()
        return self._run.collect()

    def _product(self, v: Flat) -> Flat:
        if self._products is None:
            self._run.place(self._run.theta)
            audit = self._findings.steps <= AUDITED_STEPS
            self._products = Products(self._replay, self._run.weights.params, self._loss, audit)
        self._products.multiply(v.views)
        return self._run.collect()

    def _repeats(self) -> bool:
        """Compare two gradients at θ. False if they cannot tell, being zero or not finite."""
        run, shards = self._run, self._run.weights.shards
        run.place(run.theta)
        self._loss = self._replay()
        pairs = zip(self._true.leaves, run.collect().leaves, strict=True)
        norms = torch.stack([torch.stack([_norm(a), _norm(a - b)]) for a, b in pairs]).sum(0)
        size, change = (shards.sum_across(norms) if shards else norms).tolist()
        # A GPU adds in no fixed order, which in bfloat16 shows in the third digit.
        precise = run.weights.device.type == "cpu" and not run.weights.narrow
        if change > (1e-3 if precise and not in_process_group() else 3e-2) * size:
            raise changing_batch(change / size if size else change)
        return bool(0 < size + change < float("inf"))


def _norm(leaf: torch.Tensor) -> torch.Tensor:
    """The sum of magnitudes, since squares of tiny or huge gradients would not fit."""
    return leaf.abs().sum(dtype=torch.promote_types(leaf.dtype, torch.float32))
