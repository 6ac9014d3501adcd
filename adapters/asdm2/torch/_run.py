"""θ and the core's state for one set of parameters, and their way into and out of the model."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from asdm2core import Config, Info, State, averaged, freeze, init, step
from asdm2core._schedule import Plan, plan_of

from .._tuples import mapped
from ._drive import Drive
from ._edits import Edits, adopt, adopt_writes
from ._engine import Again
from ._engine_choice import engine_for
from ._flat import Flat
from ._memory import clone
from ._programs import Compiler, Stopwatch
from ._weights import Groups, Weights


def swaps(config: Config) -> bool:
    """Whether steps evaluate the loss at other points than θ."""
    return config.tuner == "hypergradient"


class Loss(NamedTuple):
    """What a preset's step may ask of its batch."""

    at_theta: Flat  # g(θ)
    at: Callable[[Flat], Flat]  # the gradient at any other point
    product: Callable[[Flat], Flat] | None  # H v, or None for the core's differences


class Run:
    """Packed copies of the weights, and the state.

    Attributes:
        theta: θ.
        swaps: Whether the model holds `held` between steps, and θ only within them, as it does for
            the presets. The default trains the model's own weights, and its `held` is `theta`.
        held: What the last step left in the model. It shows edits, and it is the way back from a
            step that fails.
        gradient: g(θ) within a step, and scratch before that. On a CPU it borrows the memory of a
            preset's `held`. A GPU needs the scratch beside `held` in every step, to look for edits.
        holds_average: Whether the model holds θ̄, or else θ.
        unreached: The parameters that have never had a gradient.
    """

    def __init__(self, weights: Weights, config: Config, compiling: Stopwatch) -> None:
        self.weights, self.config, self._compiling = weights, config, compiling
        self.swaps = swaps(config)
        self.theta = weights.flat().read(weights.tensors())
        self.held = weights.flat().read(weights.tensors()) if self.swaps else self.theta
        # In the state's dtype: the core would cast any other, and a shortcut reuse that copy.
        fits = all(x.is_cpu and x.dtype == weights.working_dtype for x in self.held.leaves)
        self.gradient = (
            self.held if fits and self.swaps else self.theta.blank(weights.working_dtype)
        )
        self._lent = False
        self._edits = Edits(self.held)
        self.holds_average = False
        self.unreached = list(weights.params)
        self._planned: tuple[Any, Any] = None, None
        self._connect(None)
        self.state: State = init(self._theta, config, backend=self.engine.backend)

    def _connect(self, compiler: Compiler | None) -> None:
        self.engine = engine_for(self.weights, compiler, self._compiling)
        self._drive = Drive(self.weights, self.engine.view)
        self._shortcuts: dict[Any, Again] = {}
        self._fills_average: bool | None = None
        self._theta, self._held, self._gradient = (
            mapped(self.engine.array, flat.leaves)
            for flat in (self.theta, self.held, self.gradient)
        )

    def compile_with(self, compiler: Compiler | None) -> None:
        """Go on with this compiler, or with none."""
        if compiler is not self.engine.compiler:
            # A compiled step overwrites each tensor, so no two may share memory.
            state = mapped(self.engine.tensor, self.state)
            state = mapped(lambda x: clone(x) if isinstance(x, Tensor) else x, state)
            self._connect(compiler)
            self.state = mapped(self.engine.array, state)

    def freeze(self) -> None:
        self.state = freeze(self.state)
        self._shortcuts.clear()

    def measures(self) -> bool:
        """Whether the next step evaluates more than g(θ)."""
        return bool(self._plan().measure)

    def _plan(self) -> Plan:
        """The kind of the next step."""
        if self._planned[0] is not self.state:
            self._planned = self.state, plan_of(self.state, self.config)
        plan: Plan = self._planned[1]
        return plan

    def adopt_edits(self) -> None:
        """Move θ and θ̄ by whatever has changed in the model since we last wrote to it."""
        engine, tensors = self.engine, self.weights.tensors()
        if (self.holds_average and not self.swaps) or not self._edits.possible(tensors):
            return
        scratch = self.theta.blank() if self.gradient is self.held else self.gradient
        now = mapped(engine.array, scratch.read(tensors).leaves)
        if not self.swaps:
            arrays = self._theta, self.state.residual, self.state.phi, now
            engine.backend.run(adopt_writes, *arrays, engine.backend.xp)
            return
        phi = self.state.phi if self.holds_average else None
        engine.backend.run(
            adopt, self._theta, self.state.residual, phi, self._held, now, engine.backend.xp
        )

    def hold(self, average: bool) -> None:
        """Make θ̄, or else θ, what the model is to hold between steps."""
        if self.swaps:
            for target, source in zip(self._held, self._point(average), strict=True):
                target[...] = source
        self.holds_average, self._lent = average, False

    def _point(self, average: bool) -> Any:
        backend = self.engine.backend
        return averaged(self._theta, self.state, backend=backend) if average else self._theta

    def show(self) -> None:
        """Put into the model what it holds between steps."""
        if self._lent:  # to a step that failed
            self.hold(self.holds_average)
        self.place(
            self.flat(self._point(True)) if self.holds_average and not self.swaps else self.held
        )

    def take_gradient(self) -> None:
        """Copy in the model's gradient, for the step that follows."""
        self._lent = self.gradient is self.held
        self.gradient.read(self.weights.gradients())

    def place(self, point: Flat) -> None:
        """Write a point into the model."""
        point.write(self.weights.tensors())

    def flat(self, leaves: Any) -> Flat:
        """A point or a direction from the core, with a view for each parameter."""
        return Flat(mapped(self.engine.tensor, tuple(leaves)), self.theta.layout)

    def collect(self, grads: dict[Tensor, Tensor | None] | None = None) -> Flat:
        """A new copy of these gradients, or else of the model's."""
        return self.theta.blank().read(self.weights.gradients(grads))

    def step(
        self,
        groups: Groups,
        average: bool,
        loss: Loss | None = None,
    ) -> Info:
        """Step along `gradient`, and leave in `held` what the model is to hold."""
        state, plan = self.state, self._plan()
        if self._drive.update(groups) or self._fills_average != average:
            self._shortcuts.clear()
            self._fills_average = average
            target = None if self.gradient is self.held else self._held
            self.engine.average = target if average and self.swaps else ()
        if shortcut := self._shortcuts.get(plan):
            moved, info = shortcut(state)
            self.state = moved._replace(calls=state.calls + 1, starting=state.starting)
        else:
            self.state, info = self._step_in_full(loss if plan.measure else None)
            # The next step of this kind has the same buffers, which have now passed every check.
            if not plan.measure:
                self._shortcuts[plan] = self.engine.again
            del self.engine.again  # it would keep a preset's products alive
        self._planned = None, None
        self.holds_average, self._lent = average, False
        if not average:
            self.hold(average)
        return info

    def _step_in_full(self, loss: Any) -> tuple[State, Info]:
        array = self.engine.array

        def grad(point: Any) -> Any:
            flat = loss.at_theta if point[0] is self._theta[0] else loss.at(self.flat(point))
            return self._gradient if flat is self.gradient else mapped(array, flat.leaves)

        def hvp(theta: Any, v: Any) -> Any:
            return mapped(array, loss.product(self.flat(v)).leaves)

        # The engine has written the new θ over the old.
        _, state, info = step(
            self._theta,
            self.state,
            self.config,
            grad=grad,
            hvp=hvp if loss and loss.product else None,
            gradient=self._gradient,
            multiplier=self._drive.values["lr"],
            weight_decay=self._drive.values["weight_decay"],
            backend=self.engine.backend,
        )
        return state, info
