"""The evaluations that a preset's step needs. They all come before any of its arithmetic."""

from typing import Any, NamedTuple

from ._backend import Backend
from ._blocks import Runs
from ._compat import Array, Vector
from ._config import Config
from ._evaluate import Evaluator
from ._gauge import admit
from ._lifecycle import average_of
from ._normalizer import normalize
from ._schedule import Plan
from ._state import State
from .tuners import hypergradient


class Evidence(NamedTuple):
    """All that a step learns from the loss."""

    g: Vector
    measured: hypergradient.Products | None


def gather(loss: Evaluator, gradient: Any, state: State, plan: Plan, runs: Runs) -> Evidence:
    backend, tuner = loss.backend, state.tuner
    g = loss.first_gradient(gradient)
    if not plan.measure:
        return Evidence(g, None)
    base = None
    if loss.hvp is None:
        # A gradient that the caller transformed cannot be compared with one from `grad`.
        base = g if gradient is None else loss.gradient(loss.theta)
    theta_bar = backend.run(average_of, loss.theta, state, backend)
    g_bar = loss.gradient_at_average(theta_bar)
    del theta_bar
    return Evidence(
        g,
        hypergradient.Products(
            g_bar=g_bar,
            h_a_beta=loss.product(tuner.by_step_size.a, base),
            h_a_lambda=loss.product(tuner.by_momentum.a, base),
            start=backend.branch(
                plan.starting,
                lambda: _start_up_curvature(loss, g, base, state, plan, runs),
                lambda: backend.xp.zeros_like(state.gauge.unit),
            ),
        ),
    )


def usable(evidence: Evidence, unit: Array, backend: Backend) -> Any:
    """Whether the evaluations beyond g(θ) are finite, their squares included."""
    return evidence.measured is None or hypergradient.usable(evidence.measured, unit, backend)


def _start_up_curvature(
    loss: Evaluator, g: Vector, base: Vector | None, state: State, plan: Plan, runs: Runs
) -> Array:
    """Line 9 needs a product with s g, so these few steps work s out ahead of `advance`."""
    backend: Backend = loss.backend
    config: Config = loss.config
    with backend.quiet():
        admitted = admit(g, lambda unit: True, state, config, plan.check, backend)
        normalized = normalize(admitted, state, config, plan, runs, backend)
    h_sg = loss.product(normalized.sg, base)
    with backend.quiet():
        return hypergradient.curvature(h_sg, normalized, admitted.unit, backend)
