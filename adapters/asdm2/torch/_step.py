"""One step: evaluate the batch and move. A preset puts θ into the model for it, and then θ̄."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from asdm2core import Info

from ._closure import Closure, Replay, evaluate, evaluate_more
from ._modules import graph_of
from ._passes import AUDITED_STEPS, Passes
from ._refusals import check_progress
from ._run import Run
from ._trainee import Trainee
from ._weights import Groups

_CHECKED_CALL = 20


class Step:
    """Either `take` it with one closure, or add each `micro_batch` and then `finish` it.

    Whenever one of these returns or raises, the model holds what it holds between steps.

    Attributes:
        inside: Whether a micro-batch is being evaluated for the first time.
        waiting: Whether the caller has control, between micro-batches.
        repeating: Whether the batch is being evaluated again.
    """

    def __init__(self, trainee: Trainee, groups: Groups) -> None:
        self._trainee, self._groups = trainee, groups
        self._run, self._modules = trainee.ready(groups)
        self.params = self._run.weights.params
        self.inside = self.waiting = self.repeating = False
        self._untouched: dict[Tensor, Tensor | None] | None = None
        self._replay = None
        if self._run.measures() or (self._run.swaps and not trainee.findings.repeatable):
            self._replay = Replay(self.params, self._modules)
        self._modules.begin()
        if self._run.swaps:  # a preset could not evaluate the earlier ones again
            for param in self.params:
                param.grad = None
        else:
            trainee.used.clear(self.params)

    def take(self, closure: Closure, average: bool) -> tuple[Any, Info]:
        if self._run.swaps:
            self._run.adopt_edits()
        try:
            self._show_theta()
            if self._replay:
                self._replay.add(partial(evaluate, closure, self.params))
            earlier = any(param.grad is not None for param in self.params)
            loss = (evaluate_more if earlier else evaluate)(closure, self.params)
            self._note_parameters(loss)
            self._keep_writes()
            return loss, self._move(average)
        except BaseException:
            self._keep_writes()
            self.undo()
            raise
        finally:
            self._trainee.show()

    @contextmanager
    def micro_batch(self, again: Closure) -> Iterator[None]:
        """Hold θ while the caller adds to `.grad`. `again` must add the same."""
        with torch.no_grad():
            self._run.adopt_edits()
        try:
            with torch.no_grad():
                self._show_theta()
            if self._replay:
                self._replay.add(partial(evaluate_more, again, self.params))
            self.inside, self.waiting = True, False
            yield
            with torch.no_grad():
                self._keep_writes()
            # The caller may yet clip the gradient, and measurements need the true one.
            if self._replay:
                self._untouched = {
                    p: None if p.grad is None else p.grad.clone() for p in self.params
                }
        finally:
            self.inside, self.waiting = False, True
            with torch.no_grad():
                self._trainee.show()

    def add(self, closure: Closure) -> Any:
        """Evaluate a micro-batch, inside `micro_batch`."""
        loss = evaluate_more(closure, self.params)
        self._note_parameters(loss)
        return loss

    def finish(self, average: bool) -> Info | None:
        """Step along `.grad` as it is now; with none at all, do nothing, as `torch.optim` does."""
        if all(param.grad is None for param in self.params):
            return None
        self.waiting = False
        self._run.adopt_edits()
        try:
            return self._move(average)
        except BaseException:
            self.undo()
            raise
        finally:
            self._trainee.show()

    def forget_earlier_micro_batches(self) -> None:
        if self._replay:
            del self._replay.parts[:-1]

    def undo(self) -> None:
        self._trainee.used.note(self.params)  # the next step must not count them
        with torch.no_grad():
            self._modules.before.restore()

    def _keep_writes(self) -> None:
        """The default goes on from the weights as the forward pass has left them."""
        if not self._run.swaps:
            self._run.adopt_edits()

    def _note_parameters(self, loss: Any) -> None:
        if self._replay and self._trainee.findings.steps < AUDITED_STEPS:
            self._modules.note_parameters(getattr(x, "variable", None) for x in graph_of(loss))

    def _show_theta(self) -> None:
        if self._run.swaps or self._run.holds_average:
            self._run.place(self._run.theta)
            self._modules.weights_changed()

    def _move(self, average: bool) -> Info:
        run = self._run = _with_gradient(self._trainee, self._run, self._groups)
        settings = self._trainee.settings(self._groups)
        if self._replay is None:
            info = run.step(settings, average)
        else:
            true = run.collect(self._untouched) if self._untouched else run.gradient
            self._untouched = None
            passes = Passes(run, self._modules, self._replay, self._trainee.findings, true)
            self.repeating = True
            info = passes.step(settings, average)
        self._modules.end(info, average and run.swaps)
        return info


def step_on_gradients(trainee: Trainee, groups: Groups, average: bool) -> Info:
    """The default's step along `.grad`, which the caller has filled."""
    run, _ = trainee.ready(groups)
    run.adopt_edits()
    info = _with_gradient(trainee, run, groups).step(trainee.settings(groups), average)
    trainee.show()
    return info


def _with_gradient(trainee: Trainee, run: Run, groups: Groups) -> Run:
    if run.unreached:
        run = trainee.regrouped(groups)
    if run.state.calls == _CHECKED_CALL:
        check_progress(reached=len(run.unreached) < len(run.weights.params))
    run.take_gradient()
    trainee.used.note(run.weights.params)
    return run
