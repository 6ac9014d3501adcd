"""All that the optimizer keeps: its run, held in step with parameters that come, go and change."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from asdm2core import Config, Info, export_state, init

from ._buffers import Buffers
from ._closure import Used
from ._compiler import Compiler
from ._errors import check_progress, check_setting
from ._packing import Groups, real, signature
from ._run import Run, is_preset
from ._saving import Saved, copied, restore, save
from ._step import Step

_CHECKED_CALL = 20


class Training:
    """The run is made at the first step: trainers move, wrap and shard a model before that.

    Attributes:
        average: Whether a preset's model holds θ̄ between steps.
        averaging: Whether `ASDM2.averaged` is in force.
        step: The one under way on closures, if any.
        notes: What checkpoints hold beside the core's state.
    """

    def __init__(
        self,
        module: nn.Module | None,
        config: Config,
        average: bool,
        exact: bool,
        compile: bool | None,
    ) -> None:
        self.module, self.config, self.compiler = module, config, Compiler(compile)
        self.average, self.averaging, self._may_be_exact = average, False, exact
        # "peak" is the largest "lr" of any step, and "batch_norm" the presets' correction.
        self.notes: dict[str, Any] = {"exact": exact, "peak": 0.0, "batch_norm": []}
        self.used = Used()
        self.info: Info | None = None
        self.step: Step | None = None
        self._run: Run | None = None
        self._buffers, self._closure_steps = Buffers(), 0
        # State outside the run: of parameters that are frozen now, or all of it after unpickling.
        self._parked: Saved | None = None

    def started(self) -> bool:
        return bool(self._run.state.calls if self._run else self._parked)

    def current(self, optimizer: Optimizer) -> Run:
        """The run for the parameters as they are now."""
        if self._run is None or self._run.packing.signature != signature(optimizer.param_groups):
            self._install(self._saved() if self.started() else None, optimizer)
        assert self._run is not None
        return self._run

    def hold(self, optimizer: Optimizer) -> None:
        """Put into the model what it holds between steps."""
        if self.started():
            run = self._run or self.current(optimizer)
            run.hold(self._holds_average())

    def begin(self, optimizer: Optimizer) -> Step:
        """The step on closures that is under way, or else a new one."""
        if self.step is None:
            run, params = self.current(optimizer), _trainable(optimizer.param_groups)
            self._closure_steps += 1
            with torch.no_grad():
                if is_preset(self.config):
                    from ._presets import PresetStep

                    self.step = PresetStep(run, params, self.module, self.notes)
                else:
                    self.used.clear(params)
                    self.step = Step(run, params, self._buffers, self._closure_steps)
        return self.step

    @torch.no_grad()
    def move(self, optimizer: Optimizer) -> None:
        """Step along `.grad`. With none at all, do nothing, as `torch.optim` does."""
        params, step = _trainable(optimizer.param_groups), self.step
        try:
            if all(p.grad is None for p in params):
                if step and self._run:
                    self._run.show()
                    check_progress(
                        stuck=not self.started() and self._closure_steps == _CHECKED_CALL
                    )
                return
            run = self._run if step and self._run else self.current(optimizer)
            self.used.note(params)
            settings, average = self._settings(optimizer.param_groups), self._holds_average()
            self.info = step.finish(*settings, average) if step else run.step(*settings)
            if run.holds_average != average:
                run.hold(average)
        except BaseException:
            self.undo()
            raise
        finally:
            self.step = None

    @torch.no_grad()
    def undo(self) -> None:
        step, self.step = self.step, None
        if step:
            step.undo()

    def checkpoint(self, optimizer: Optimizer) -> Saved:
        """A copy of all state."""
        if self._run:  # each trainable parameter must have some
            self.current(optimizer)
        shared, tensors = self._saved() or Saved(_before_any_step(self.config), {})
        notes = {k: x.tolist() if isinstance(x, Tensor) else x for k, x in self.notes.items()}
        return Saved(shared | notes, copied(tensors))

    def load(self, saved: Saved, optimizer: Optimizer) -> None:
        if saved.shared["state"]["calls"]:
            self._install(saved, optimizer)
        else:
            self.config, self._run, self._parked = Config(**saved.shared["config"]), None, None
        self.notes.update({name: saved.shared[name] for name in self.notes})
        self.notes["exact"] &= self._may_be_exact
        self.step = None

    @torch.no_grad()
    def take_over(self, saved: Saved, optimizer: Optimizer) -> None:
        """Go on with a run from another library, whose weights replace the model's."""
        run = self._install(saved, optimizer)
        for param, own in saved.tensors.items():
            real(param).copy_(own["theta"])
        run.show()
        self.notes["batch_norm"], self.step = [], None

    def show_state(self, optimizer: Optimizer) -> None:
        """Fill `optimizer.state` with views, for the tools that look there."""
        optimizer.state.clear()
        optimizer.state.update(saved.tensors if (saved := self._saved()) else {})

    def drop_unlisted(self, optimizer: Optimizer) -> None:
        """The base class fails on the state of a parameter that has left the groups."""
        for param in optimizer.state.keys() - _listed(optimizer.param_groups):
            del optimizer.state[param]

    def _holds_average(self) -> bool:
        return self.averaging or (self.average and is_preset(self.config))

    def _settings(self, groups: Groups) -> tuple[list[Any], list[Any]]:
        """Each group's "lr" over the largest so far, and its weight decay."""
        peak = self.notes["peak"]
        for group in groups:
            for name in ("lr", "weight_decay"):
                check_setting(name, group[name])
            rate = group["lr"]
            if isinstance(rate, Tensor) or isinstance(peak, Tensor):
                tensor, other = (rate, peak) if isinstance(rate, Tensor) else (peak, rate)
                peak = tensor.reshape(()).double().clamp(min=other)
            else:
                peak = max(peak, float(rate))
        self.notes["peak"], divisor = peak, peak + (peak == 0)
        rates = [_scalar(group["lr"]) / divisor for group in groups]
        return rates, [_scalar(group["weight_decay"]) for group in groups]

    @torch.inference_mode(False)
    @torch.no_grad()
    def _install(self, saved: Saved | None, optimizer: Optimizer) -> Run:
        """Replace the run, or raise and leave all as it was."""
        if self._run and not is_preset(self.config):
            self._run.hold(False)
        config, kind = Config(**saved.shared["config"]) if saved else self.config, Run
        if is_preset(config):
            from ._presets import PresetRun as kind
        run, parked = kind(optimizer.param_groups, config, self.compiler), None
        if saved:
            listed, known = _listed(optimizer.param_groups), saved.tensors.items()
            fitting = {p: own for p, own in known if p in listed and _fits(own, p)}
            restore(run, Saved(saved.shared, fitting))
            frozen = {p: own for p, own in fitting.items() if not p.requires_grad}
            parked = Saved(saved.shared, copied(frozen))
        self._run, self._parked, self.config, self._buffers = run, parked, config, Buffers()
        self._buffers.add(self.module.modules() if self.module else ())
        self.show_state(optimizer)
        return run

    @torch.no_grad()
    def _saved(self) -> Saved | None:
        """All state, as views. None before there is any."""
        if self._run is None:
            return self._parked
        shared, tensors = save(self._run)
        return Saved(shared, (self._parked.tensors if self._parked else {}) | tensors)

    def __getstate__(self) -> dict[str, Any]:
        """Views survive neither pickling nor `deepcopy`."""
        saved = self._saved() if self.started() else None
        parked = saved and Saved(saved.shared, copied(saved.tensors))
        gone = {"_run": None, "step": None, "averaging": False, "_buffers": Buffers()}
        return vars(self) | gone | {"_parked": parked}


def _listed(groups: Groups) -> set[Tensor]:
    return {p for group in groups for p in group["params"]}


def _trainable(groups: Groups) -> list[Tensor]:
    return list(dict.fromkeys(p for group in groups for p in group["params"] if p.requires_grad))


def _fits(own: dict[str, Tensor], param: Tensor) -> bool:
    """A parameter whose shape has changed starts anew."""
    return own["phi" if "phi" in own else "average_point"].shape == real(param).shape


def _scalar(value: Any) -> Any:
    return value.reshape(()) if isinstance(value, Tensor) else float(value)


def _before_any_step(config: Config) -> dict[str, Any]:
    """A checkpoint with no tensors. The parameters may not hold values yet."""
    empty = export_state(init(torch.zeros((), device="cpu"), config), config)
    return empty | {"state": {"calls": 0}}
