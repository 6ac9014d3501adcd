"""The optimizer that users see."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from asdm2core import Config, Info, freeze

from . import _errors, _exchange, _state_dict
from ._closure import Closure, evaluate
from ._run import is_preset
from ._shards import whole
from ._step import Step
from ._training import Training


class ASDM2(torch.optim.Optimizer):
    """An optimizer that tunes its own step size.

    >>> model = nn.Linear(3, 1)
    >>> optimizer, x = ASDM2(model), torch.randn(64, 3)
    >>> for _ in range(500):
    ...     optimizer.zero_grad()
    ...     loss = (model(x) - x[:, :1]).square().mean()
    ...     loss.backward()
    ...     optimizer.step()
    >>> bool(loss < 0.01)
    True

    Args:
        params: A module, its parameters, or groups of them.
        config: By default `Config()`. A number in its place is `lr`.
        lr: Only ratios matter. A group's "lr", over the largest that any step has seen, multiplies
            the tuned rate, so a script's own rate and scheduler can stay.
        weight_decay: As in AdamW. It replaces that of `config`, and a group's replaces it.
        module: The model, where `params` is not one. The presets keep its buffers in order.
            Without it, they look for the modules that the closure calls.
        average: Whether the paper's presets leave θ̄ in the model between steps, or else θ. The
            default always leaves θ.
        exact_products: False makes the paper's presets take finite differences even where
            autograd could give Hessian products.
        compile: Whether to compile the optimizer's own arithmetic. By default that happens once
            the run is long enough to repay the wait.
        others: The rest of Adam's and SGD's arguments, such as `betas`. They play no part.
    """

    def __init__(
        self,
        params: nn.Module | ParamsT,
        config: Config | float | Tensor | None = None,
        *,
        lr: float | Tensor = 1.0,
        weight_decay: float | None = None,
        module: nn.Module | None = None,
        average: bool = True,
        exact_products: bool = True,
        compile: bool | None = None,
        **others: Any,
    ) -> None:
        if isinstance(config, int | float | Tensor):
            lr = config
            config = None
        _errors.check_arguments(config, module, others)
        if isinstance(params, nn.Module):
            module, params = params if module is None else module, params.parameters()
        config = config or Config()
        decay = config.weight_decay if weight_decay is None else weight_decay
        super().__init__(params, others | {"lr": lr, "weight_decay": decay})
        # Cyclic schedulers insist on one to overwrite. Checkpoints need no such key in the groups.
        self.defaults.setdefault("momentum", 0.0)
        self.param_groups[0][_state_dict.KEY] = ""  # flattened checkpoints load only known keys
        # All that changes is in one object: Lightning's proxy would keep attributes to itself.
        self._training = Training(module, config, average, exact_products, compile)

    @property
    def config(self) -> Config:
        """The settings in use. Loading a checkpoint replaces them with its own."""
        return self._training.config

    @property
    def info(self) -> Info | None:
        """What the last step used, as scalar tensors on the weights' device; None before it."""
        return self._training.info

    @property
    def repeating(self) -> bool:
        """True while the closure runs again on a batch: the time to skip logging and metrics."""
        return self._training.step is not None and self._training.step.repeating

    @property
    def exact_products(self) -> bool:
        """Whether the presets' products come from autograd. It turns False where they cannot."""
        return bool(self._training.notes["exact"])

    @property
    def compile_seconds(self) -> float:
        """The time that steps have spent compiling their arithmetic."""
        return self._training.compiler.seconds

    @property
    def average(self) -> bool:
        """Whether a preset's model holds θ̄ between steps. Setting it swaps the weights."""
        return self._training.average

    @average.setter
    def average(self, average: bool) -> None:
        self._check_outside_closure()
        self._training.average = average
        self._training.hold(self)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Hold θ̄ in the model for a while."""
        self._check_outside_closure()
        training = self._training
        before, training.averaging = training.averaging, True
        try:
            training.hold(self)
            yield
        finally:
            training.averaging = before
            training.hold(self)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Closure | None = None) -> Any:
        """Take one step along `.grad`, or else on a closure, and return what that returned.

        A closure returns the loss, and may call `backward` itself. If it raises, the step changes
        nothing. The paper's presets need one, or `accumulate`: they call it again, and it must
        then see the same batch.
        """
        self._check_outside_closure()
        training, preset, loss = self._training, is_preset(self.config), None
        if closure is not None:
            if not callable(closure):
                raise _errors.not_a_closure(closure)
            if training.info is None:
                _errors.check_caller(closure, repeats=preset)
            loss = self._accumulate(closure, whole=training.step is None)
        elif training.step is None and (preset or not training.started()):
            grads = [p.grad for x in self.param_groups for p in x["params"] if p.grad is not None]
            # Distributed checkpoints step on zeros, to have the state made.
            if _all_zero(grads):
                if grads:
                    training.current(self)
                return None
            if preset:
                raise _errors.no_closure()
        training.move(self)
        return loss

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def accumulate(self, closure: Closure) -> Any:
        """Evaluate one micro-batch at θ and add to `.grad`; `step()` then moves along the sum.

        In between, gradients can be clipped or read as with any optimizer. A preset keeps the
        closure until the step, so bind its batch with `functools.partial`.
        """
        return self._accumulate(closure, whole=False)

    def _accumulate(self, closure: Closure, *, whole: bool) -> Any:
        with self._micro_batch(closure, whole) as step:
            # Lightning lets a batch go without a loss.
            alone = all(p.grad is None for p in step.params) and not _errors.lightning_module(
                closure
            )
            loss = evaluate(closure, step.params, whole=whole and alone)
            step.note(loss)
            return loss

    @contextmanager
    def micro_batch(self, again: Closure) -> Iterator[None]:
        """`accumulate`, for a trainer that runs the forward and backward pass itself in this block.

        `again` repeats those passes, on the steps that need it.
        """
        with self._micro_batch(again, False):
            yield

    @contextmanager
    def _micro_batch(self, again: Closure, whole: bool) -> Iterator[Step]:
        self._check_outside_closure()
        step = self._training.begin(self)
        try:
            with step.micro_batch(again, whole=whole):
                yield step
        except BaseException:
            self._training.undo()
            super().zero_grad()
            raise

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients, and with them any micro-batches since the last step."""
        step = self._training.step
        if step and step.inside:
            step.forget_earlier_micro_batches()
        elif step and step.waiting:
            self._training.step = None
        super().zero_grad(set_to_none)

    def _check_outside_closure(self) -> None:
        if self._training.step is not None and not self._training.step.waiting:
            raise _errors.inside_closure()

    def freeze(self) -> None:
        """Stop tuning: later steps keep the last rate, and take one gradient."""
        if not self._training.started():
            raise ValueError("freeze: there is no step size to keep yet. Take some steps first.")
        run = self._training.current(self)
        run.state = freeze(run.state)
        self._training.show_state(self)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add parameters, also in mid-run. The others keep their state."""
        super().add_param_group(param_group)
        try:
            _errors.check_group(param_group)
        except ValueError:
            self.param_groups.pop()
            raise
        if hasattr(self, "_training"):  # nothing has cleared their gradients so far
            self._training.used.note(param_group["params"])

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state, the configuration included. Save the model's as well."""

        def add_run(_: Any, state_dict: dict[str, Any]) -> dict[str, Any]:
            saved = self._training.checkpoint(self)
            return _state_dict.written(state_dict, self.param_groups, saved)

        self._training.drop_unlisted(self)
        # As a hook, so that the user's hooks see the whole.
        with self.register_state_dict_post_hook(add_run, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume. State that does not fit is refused, and nothing changes."""

        def take_run(_: Any, state_dict: dict[str, Any]) -> dict[str, Any]:
            saved, rest = _state_dict.read(state_dict, self.param_groups)
            self._training.load(saved, self)
            return rest

        # Steps overwrite the state, which they could not do to tensors of inference mode.
        with torch.inference_mode(False), torch.no_grad():
            with self.register_load_state_dict_pre_hook(take_run):
                super().load_state_dict(state_dict)
            self._training.show_state(self)

    @torch.no_grad()
    def export_state(self) -> dict[str, Any]:
        """The run as NumPy arrays and numbers, for another library to take over."""
        run = self._training.current(self)
        self._training.hold(self)  # takes in any edits
        params = _exchange.named(run, self.param_groups, self._training.module)
        return _exchange.exported(run, params)

    def import_state(self, checkpoint: Mapping[str, Any]) -> None:
        """Take over another library's run, its weights included. A misfit changes nothing."""
        self._check_outside_closure()
        training = self._training
        params = _exchange.named(training.current(self), self.param_groups, training.module)
        training.take_over(_exchange.imported(checkpoint, params, self.average), self)
        usual = self.defaults["weight_decay"]
        for group in (*self.param_groups, self.defaults):
            if group["weight_decay"] == usual:
                group["weight_decay"] = self.config.weight_decay

    def __getstate__(self) -> dict[str, Any]:
        ours = {"state": defaultdict(dict), "_training": self._training}
        return super().__getstate__() | ours


def _all_zero(grads: list[Tensor]) -> bool:
    """All processes must agree, though one's shards may be empty or zero."""
    return not any(whole(x.to_dense().any()) for x in grads)
