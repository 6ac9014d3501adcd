"""The optimizer that users see."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT, _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from asdm2core import Config, Info

from . import _exchange, _refusals, _state_dict
from ._closure import Closure
from ._run import swaps
from ._shards import local
from ._step import Step, step_on_gradients
from ._trainee import Trainee
from ._weights import check_parameter


@dataclass
class _Now:
    """What changes, in an object of its own: Lightning's proxy would keep attributes to itself."""

    average: bool
    info: Info | None = None
    step: Step | None = None
    averaging: bool = False  # inside `averaged`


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
        module: The model, where `params` is not one. Without it, the modules that own the
            parameters are looked up at the first step.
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
        _refusals.check_arguments(config, module, others)
        if isinstance(params, nn.Module):
            module, params = params if module is None else module, params.parameters()
        config = config or Config()
        decay = config.weight_decay if weight_decay is None else weight_decay
        super().__init__(params, others | {"lr": lr, "weight_decay": decay})
        # Cyclic schedulers insist on one to overwrite. Checkpoints need no such key in the groups.
        self.defaults.setdefault("momentum", 0.0)
        self._trainee = Trainee(module, config, exact_products, compile)
        self._now = _Now(average)

    @property
    def config(self) -> Config:
        """The settings in use. Loading a checkpoint replaces them with its own."""
        return self._trainee.config

    @property
    def info(self) -> Info | None:
        """What the last step used, as scalar tensors on the weights' device; None before it."""
        # A copy, since a CUDA graph writes each step's over the last.
        return self._now.info and Info(*(torch.as_tensor(x).clone() for x in self._now.info))

    @property
    def repeating(self) -> bool:
        """True while the closure runs again on a batch: the time to skip logging and metrics."""
        return self._now.step is not None and self._now.step.repeating

    @property
    def exact_products(self) -> bool:
        """Whether the presets' products come from autograd. It turns False where they cannot."""
        return self._trainee.findings.exact

    @property
    def compile_seconds(self) -> float:
        """The time that steps have spent tracing and compiling their arithmetic."""
        return self._trainee.compiling.seconds

    @property
    def average(self) -> bool:
        """Whether a preset's model holds θ̄ between steps. Setting it swaps the weights."""
        return self._now.average

    @average.setter
    def average(self, average: bool) -> None:
        self._check_outside_closure()
        self._now.average = average
        self._hold()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Hold θ̄ in the model for a while."""
        self._check_outside_closure()
        before, self._now.averaging = self._now.averaging, True
        try:
            self._hold()
            yield
        finally:
            self._now.averaging = before
            self._hold()

    def _holds_average(self) -> bool:
        return self._now.averaging or (self._now.average and swaps(self.config))

    def _hold(self) -> None:
        with torch.no_grad():
            self._trainee.hold(self.param_groups, self._holds_average())

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Closure | None = None) -> Any:
        """Take one step along `.grad`, or else on a closure, and return what that returned.

        A closure returns the loss, and may call `backward` itself. If it raises, the step changes
        nothing. The paper's presets need one, or `accumulate`: they call it again, and it must
        then see the same batch.
        """
        self._check_outside_closure()
        average = self._holds_average()
        if closure is None and self._now.step is None:
            grads = [p.grad for group in self.param_groups for p in group["params"]]
            running = self._trainee.started() and not swaps(self.config)
            # Distributed checkpoints and trainers step on no gradients, or zeros, to set us up.
            if not any(x is not None if running else _is_real(x) for x in grads):
                return None
            if swaps(self.config):
                raise _refusals.no_closure()
            with torch.no_grad():
                self._now.info = step_on_gradients(self._trainee, self.param_groups, average)
            return None
        if not (closure is None or callable(closure)):
            raise _refusals.not_a_closure(closure)
        try:
            with torch.no_grad():
                if self._now.step is not None:
                    loss = closure and self.accumulate(closure)
                    self._now.info = self._now.step.finish(average) or self._now.info
                    return loss
                if self._now.info is None:
                    _refusals.check_caller(repeats=swaps(self.config))
                assert closure is not None
                self._now.step = Step(self._trainee, self.param_groups)
                loss, self._now.info = self._now.step.take(closure, average)
                return loss
        finally:
            self._now.step = None

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def accumulate(self, closure: Closure) -> Any:
        """Evaluate one micro-batch at θ and add to `.grad`; `step()` then moves along the sum.

        In between, gradients can be clipped or read as with any optimizer. The closure is kept
        until the step, so bind its batch with `functools.partial` and not in a loop's variable.
        """
        with self.micro_batch(closure):
            assert self._now.step is not None
            return self._now.step.add(closure)

    @contextmanager
    def micro_batch(self, again: Closure) -> Iterator[None]:
        """`accumulate`, for a trainer that runs the forward and backward pass itself in this block.

        `again` repeats those passes, on the steps that need it.
        """
        self._check_outside_closure()
        if self._now.step is None:
            with torch.no_grad():
                self._now.step = Step(self._trainee, self.param_groups)
        step = self._now.step
        try:
            with step.micro_batch(again):
                yield
        except BaseException:
            step.undo()
            self._now.step = None
            super().zero_grad()
            raise

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients, and with them any micro-batches since the last step."""
        step = self._now.step
        if step and step.inside:
            step.forget_earlier_micro_batches()
        elif step and step.waiting:
            self._now.step = None
        super().zero_grad(set_to_none)

    def _check_outside_closure(self) -> None:
        if self._now.step is not None and not self._now.step.waiting:
            raise _refusals.inside_closure()

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """GradScaler asks this before it steps, which is the moment to say what to use instead."""
        if swaps(self.config) and "GradScaler" in _refusals.callers():
            raise _refusals.loss_scaling()
        return False

    @staticmethod
    def profile_hook_step(func: Any) -> Any:
        """Go through the base class's wrapper, a tenth of a small step, only if anyone listens."""
        wrapped = torch.optim.Optimizer.profile_hook_step(func)

        @wraps(func)
        def step(self: ASDM2, *args: Any, **kwargs: Any) -> Any:
            watched = (
                self._optimizer_step_pre_hooks
                or self._optimizer_step_post_hooks
                or _global_optimizer_pre_hooks
                or _global_optimizer_post_hooks
                or torch.autograd._profiler_enabled()  # type: ignore[attr-defined]
            )
            return (wrapped if watched else func)(self, *args, **kwargs)

        return step

    def freeze(self) -> None:
        """Stop tuning: later steps keep the last rate, and take one gradient."""
        if not self._trainee.started():
            raise ValueError("freeze: there is no step size to keep yet. Take some steps first.")
        with torch.no_grad():
            run = self._trainee.run or self._trainee.current(self.param_groups)
        run.freeze()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add parameters, also in mid-run. The others keep their state."""
        super().add_param_group(param_group)
        try:
            _refusals.check_group(param_group)
            for param in param_group["params"]:
                check_parameter(param)
        except (TypeError, ValueError):
            self.param_groups.pop()
            raise
        if hasattr(self, "_trainee"):  # nothing has cleared their gradients so far
            self._trainee.used.note(param_group["params"])

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state, θ and the configuration included. Save the model's as well."""

        def add_run(_: Any, state_dict: dict[str, Any]) -> dict[str, Any]:
            saved = self._trainee.checkpoint(self.param_groups)
            return _state_dict.written(state_dict, self.param_groups, saved)

        # As a hook, so that the user's hooks see the whole.
        with torch.no_grad(), self.register_state_dict_post_hook(add_run, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Resume. State that does not fit is refused, and nothing changes."""

        def take_run(_: Any, state_dict: dict[str, Any]) -> dict[str, Any]:
            saved, rest = _state_dict.read(state_dict, self.param_groups)
            self._trainee.load(saved, self.param_groups)
            self._now.step = None
            return rest

        with torch.no_grad(), self.register_load_state_dict_pre_hook(take_run):
            super().load_state_dict(state_dict)

    def export_state(self) -> dict[str, Any]:
        """The run as NumPy arrays and numbers, for another library to take over."""
        params = _exchange.named(self.param_groups, self._trainee.module)
        self._hold()  # takes in any edits
        with torch.no_grad():
            return _exchange.exported(self._trainee.checkpoint(self.param_groups), params)

    def import_state(self, checkpoint: Mapping[str, Any]) -> None:
        """Take over another library's run, its weights included. A misfit changes nothing."""
        self._check_outside_closure()
        params = _exchange.named(self.param_groups, self._trainee.module)
        with torch.no_grad():
            saved = _exchange.imported(checkpoint, params, self.average)
            self._trainee.take_over(saved, self.param_groups)
        self._now.step, usual = None, self.defaults["weight_decay"]
        for group in (*self.param_groups, self.defaults):
            if group["weight_decay"] == usual:
                group["weight_decay"] = self.config.weight_decay

    def __getstate__(self) -> dict[str, Any]:
        ours = {"_trainee": self._trainee, "_now": _Now(self.average, self.info)}
        return super().__getstate__() | ours


def _is_real(grad: Tensor | None) -> bool:
    return grad is not None and bool(local(grad).to_dense().any())
