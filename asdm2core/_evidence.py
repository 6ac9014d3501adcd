"""The evaluations that a step needs. They all come before any of its arithmetic."""

import operator
from functools import partial
from typing import Any, NamedTuple

from . import _hypergradient, _reading
from ._backend import Backend
from ._blocks import Runs
from ._compat import Array, Vector
from ._config import Config
from ._evaluate import Evaluator
from ._gauge import admit
from ._normalizer import normalize
from ._schedule import Plan
from ._state import Hypergradients, State, average_of


class Evidence(NamedTuple):
    """All that a step learns from the loss."""

    g: Vector
    measured: _hypergradient.Products | _reading.Reading | None


def gather(loss: Evaluator, gradient: Any, state: State, plan: Plan, runs: Runs) -> Evidence:
    backend, tuner = loss.backend, state.tuner
    g = loss.gradient(loss.theta) if gradient is None else loss.checked("gradient", gradient)

    def own_gradient() -> Vector:
        """A gradient that the caller transformed cannot be compared with one from `grad`."""
        return g if gradient is None else loss.gradient(loss.theta)

    def g_bar() -> Vector:
        return loss.gradient_at_average(backend.run(average_of, backend.xp, loss.theta, state))

    def reading() -> _reading.Reading:
        own = own_gradient()
        given = None if all(map(operator.is_, own, g)) else g
        return backend.run(
            _reading.read, loss.theta, own, g_bar(), given, state, loss.config, backend
        )

    if plan.measure is False:
        return Evidence(g, None)
    if not isinstance(tuner, Hypergradients):
        no_reading = partial(_reading.no_reading, backend.xp, state)
        return Evidence(g, backend.branch(plan.measure, reading, no_reading))

    base = own_gradient() if loss.hvp is None else None
    return Evidence(
        g,
        _hypergradient.Products(
            g_bar=g_bar(),
            h_a_beta=loss.product(tuner.by_step_size.a, base),
            h_a_lambda=loss.product(tuner.by_momentum.a, base),
            start=backend.branch(
                plan.starting,
                lambda: _start_up_curvature(loss, g, base, state, plan, runs),
                lambda: backend.xp.zeros_like(state.gauge.unit),
            ),
        ),
    )


def usable(evidence: Evidence, unit: Array, fresh: Array, backend: Backend) -> Any:
    """Whether the evaluations beyond g(θ) are finite, their squares included."""
    if isinstance(evidence.measured, _hypergradient.Products):
        return _hypergradient.usable(evidence.measured, unit, backend)
    if isinstance(evidence.measured, _reading.Reading):
        return _reading.usable(backend.xp, evidence.measured, fresh)
    return True


def _start_up_curvature(
    loss: Evaluator, g: Vector, base: Vector | None, state: State, plan: Plan, runs: Runs
) -> Array:
    """Line 9 needs a product with s g, so these few steps work s out ahead of `advance`."""
    backend: Backend = loss.backend
    config: Config = loss.config
    with backend.quiet():
        admitted = admit(g, lambda unit, fresh: True, state, config, plan.check, backend)
        normalized = normalize(admitted, state, config, plan, runs, backend)
    h_sg = loss.product(normalized.sg, base)
    with backend.quiet():
        return _hypergradient.curvature(h_sg, normalized, admitted.unit, backend)
