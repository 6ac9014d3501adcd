"""One step: check the arguments, and take the default's step or the paper's."""

from typing import Any

from . import _default_step, _presets_step
from ._average import check_progress
from ._backend import Backend, complete
from ._blocks import runs_of
from ._checks import (
    check_callable,
    check_config,
    check_fit,
    check_precision,
    leaves_of,
    shaped_like,
)
from ._config import Config
from ._evaluate import Evaluator, Gradient, Product
from ._lifecycle import check_stages
from ._multipliers import multipliers_of
from ._schedule import plan_of
from ._state import Info, State, like_theta


def step(
    theta: Any,
    state: State,
    config: Config,
    *,
    grad: Gradient | None = None,
    grad_bar: Gradient | None = None,
    hvp: Product | None = None,
    multiplier: Any = 1.0,
    weight_decay: Any = None,
    gradient: Any = None,
    backend: Backend | None = None,
) -> tuple[Any, State, Info]:
    """Take one step on one minibatch, and return the new θ, the new state and what was used.

    No input is changed, unless `backend` allows it. The default needs only `gradient`, or else
    calls `grad` once. The paper's presets evaluate more. All their callables must use the same
    minibatch and the same random draws, and must return arrays that a later call does not
    overwrite.

    Args:
        theta: One array, or a sequence of arrays of any shapes.
        state: From `init`, `import_state` or the last step.
        config: The one that `state` was made with.
        grad: Gives the gradient at a point. Its first call is at θ.
        grad_bar: Gives the gradient at θ̄. By default `grad` does.
        hvp: `hvp(theta, v)` gives H v. By default a difference of `grad` does. Only the
            hypergradient tuner needs it.
        multiplier: Scales the step, for schedules and groups: a scalar, or one for each array,
            or one for each tensor of the layout.
        weight_decay: Replaces `config.weight_decay`, in any of those forms.
        gradient: The gradient to step along, if the caller has it already and may have
            transformed it. `grad` is then called only by the presets.
        backend: An adapter's hooks.
    """
    check_config(config)
    leaves = leaves_of(theta)
    check_fit(leaves, like_theta(state))
    check_stages(state, config)
    backend = complete(backend, leaves)
    check_precision(leaves, like_theta(state), state.residual)
    decay = config.weight_decay if weight_decay is None else weight_decay
    multipliers = multipliers_of(multiplier, decay, state.gauge.unit, backend)
    plan, runs = plan_of(state, config), runs_of(backend.layout, config)
    if gradient is None or plan.measure:
        check_callable(grad)
    loss = Evaluator(theta, leaves, grad, grad_bar, hvp, state.gauge.unit.dtype, config, backend)

    # The host's own count stays outside the arithmetic, which a compiler can then reuse.
    calls, state = state.calls + 1, state._replace(calls=None)
    if config.tuner == "slope":
        g = loss.first_gradient(gradient)
        with backend.quiet():
            leaves, state, info = _default_step.step(
                leaves, g, state, multipliers, config, plan, runs, backend
            )
        check_progress(state.average, calls)
    else:
        leaves, state, info = _presets_step.step(loss, gradient, state, multipliers, plan, runs)
    return shaped_like(theta, leaves), state._replace(calls=calls), info
