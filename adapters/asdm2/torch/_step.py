"""A step of the default on closures. Each is called once."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from asdm2core import Info

from ._buffers import Buffers, is_audited
from ._closure import Closure
from ._run import Run


class Step:
    """Add each `micro_batch`, and then `finish` it or `undo` it.

    Attributes:
        inside: Whether a micro-batch is being evaluated for the first time.
        waiting: Whether the caller has control, between micro-batches.
        repeating: Whether the batch is being evaluated again.
    """

    def __init__(self, run: Run, params: list[Tensor], buffers: Buffers, count: int) -> None:
        self.params, self._run, self._audit = params, run, is_audited(count)
        self.inside = self.waiting = self.repeating = False
        self._before = buffers.snapshot(self._audit)

    @contextmanager
    def micro_batch(self, again: Closure, *, whole: bool = False) -> Iterator[None]:
        """Hold θ while the caller adds to `.grad`. `again` must add the same."""
        with self._run.holding_theta(), self._first_call():
            yield

    def note(self, loss: Any) -> None:
        """A micro-batch has returned this."""

    def finish(self, multipliers: list[Any], decays: list[Any], average: bool) -> Info:
        """Step along `.grad` as it is now. Afterwards a preset leaves θ̄ in the model, or θ."""
        self.waiting = False
        self._before.note_changes()
        info = self._move(multipliers, decays, average)
        # A batch that was not fit to step on must not leave NaN in the buffers.
        self._before.restore_if(info.skipped)
        return info

    def undo(self) -> None:
        self._before.restore()

    def forget_earlier_micro_batches(self) -> None:
        """The closure has called `zero_grad`."""

    @contextmanager
    def _first_call(self) -> Iterator[None]:
        self.inside, self.waiting = True, False
        try:
            yield
        finally:
            self.inside, self.waiting = False, True

    def _move(self, multipliers: list[Any], decays: list[Any], average: bool) -> Info:
        return self._run.step(multipliers, decays)
