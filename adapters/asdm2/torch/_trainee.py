"""A model in training: its run, kept in step with parameters that come, go and change."""

from typing import Any

import torch
from torch import Tensor, nn

from asdm2core import Config

from ._drive import relative
from ._engine_choice import first_compiled_step
from ._gradients import Used
from ._modules import Modules
from ._passes import Findings
from ._programs import Compiler, Stopwatch
from ._run import Run
from ._saving import Saved, copied, restore, save
from ._weights import Groups, Weights, signature


class Trainee:
    """All that the optimizer keeps. Call its methods with gradients disabled.

    The run is made at the first step, because trainers move, wrap and shard a model after they
    have been given its optimizer.
    """

    def __init__(
        self, module: nn.Module | None, config: Config, exact: bool, compile: bool | None
    ) -> None:
        self.module, self.config, self.compile = module, config, compile
        self.may_be_exact, self.findings = exact, Findings(exact)
        self.compiling = Stopwatch()
        self.compiler = Compiler(bool(compile), self.compiling)
        self.run: Run | None = None
        self.used = Used()
        self._peak: Any = 0.0  # the largest "lr" of any step
        self._modules: Modules | None = None
        self._correction: list[list[float]] = []  # of BatchNorm, while there are no modules
        # State outside the run: of parameters that are frozen now, or all of it after unpickling.
        self._parked: Saved | None = None

    def ready(self, groups: Groups) -> tuple[Run, Modules]:
        """The run and the modules for the next step."""
        run = self.current(groups)
        if self._modules is None:
            self._modules = Modules(self.module, run.weights.params, self._correction)
        self._choose_engine(run)
        return run, self._modules

    def settings(self, groups: Groups) -> Groups:
        """Each group's multiplier and weight decay, for the step that is being taken."""
        settings, self._peak = relative(groups, self._peak)
        return settings

    def started(self) -> bool:
        return bool(self.run or self._parked)

    def hold(self, groups: Groups, average: bool) -> None:
        """Put θ̄, or else θ, into the model."""
        if self.started():
            run = self.run or self.current(groups)
            run.adopt_edits()
            run.hold(average)
            self.show()

    def show(self) -> None:
        """Put into the model what it holds between steps."""
        assert self.run is not None
        self.run.show()
        if self._modules:
            self._modules.weights_changed()

    def _choose_engine(self, run: Run) -> None:
        due = run.state.calls >= first_compiled_step(run.weights, run.config, self.compile)
        run.compile_with(self.compiler if due and self.compiler.works else None)

    def regrouped(self, groups: Groups) -> Run:
        """The run, with leaves of their own for just the parameters that have had no gradient."""
        run = self.run
        assert run is not None
        run.unreached = [p for p in run.unreached if p.grad is None]
        if set(run.unreached) != set(run.weights.idle):
            run = self._install(self.saved(), groups, set(run.unreached))
            self._choose_engine(run)
        return run

    def current(self, groups: Groups) -> Run:
        """The run for the parameters as they are now."""
        if self.run is not None and self.run.weights.signature == signature(groups):
            return self.run
        self._modules, self._correction = None, self._batch_norm()
        return self._install(self.saved(), groups, set())

    def _install(self, saved: Saved | None, groups: Groups, idle: set[Tensor]) -> Run:
        """Replace the run, or raise and leave all as it was."""
        config = Config(**saved.shared["config"]) if saved else self.config
        run, parked = Run(Weights(groups, idle), config, self.compiling), None
        if saved:
            listed = {p for group in groups for p in group["params"]}
            fitting = {
                p: own
                for p, own in saved.tensors.items()
                if p in listed and own["theta"].shape == p.shape
            }
            restore(run, Saved(saved.shared, fitting))
            frozen = {p: own for p, own in fitting.items() if not p.requires_grad}
            parked = Saved(saved.shared, copied(frozen))
        self.run, self._parked, self.config = run, parked, config
        return run

    def saved(self) -> Saved | None:
        """All state, as views. None before the first step."""
        if self.run is None:
            return self._parked
        shared, tensors = save(self.run)
        return Saved(shared, (self._parked.tensors if self._parked else {}) | tensors)

    def checkpoint(self, groups: Groups) -> Saved:
        """A copy of all state. Each trainable parameter has some, even before its first step."""
        saved = self.saved()
        known = copied(saved.tensors) if saved else {}
        trainable = (p for group in groups for p in group["params"] if p.requires_grad)
        if saved is None or any(p not in known for p in trainable):
            fresh = save(Run(Weights(groups, ()), self.config, self.compiling))
            saved, known = saved or fresh, fresh.tensors | known
        ours: dict[str, Any] = {"exact": self.findings.exact, "batch_norm": self._batch_norm()}
        ours["peak"] = float(self._peak)
        return Saved(saved.shared | ours, known)

    def _batch_norm(self) -> list[list[float]]:
        statistics = self._modules and self._modules.statistics
        return statistics.correction.tolist() if statistics else self._correction

    def load(self, saved: Saved, groups: Groups) -> None:
        if saved.shared["state"]["calls"]:
            self._install(saved, groups, set())
        else:
            self.config = Config(**saved.shared["config"])
            self.run = self._parked = None
        self._modules, self._correction = None, saved.shared["batch_norm"]
        self.findings.exact = self.may_be_exact and saved.shared["exact"]
        self._peak = saved.shared["peak"]

    def take_over(self, saved: Saved, groups: Groups) -> None:
        """Go on with a run from another library, whose weights replace the model's."""
        self._install(saved, groups, set())
        self._modules, self._correction = None, []
        self.show()

    def __getstate__(self) -> dict[str, Any]:
        """Programs and views survive neither pickling nor `deepcopy`."""
        with torch.no_grad():
            saved = self.saved()
            parked = saved and Saved(saved.shared, copied(saved.tensors))
        kept = {"_parked": parked, "_correction": self._batch_norm()}
        return vars(self) | kept | {"run": None, "_modules": None}
