"""What a run has learned, how it starts, and how to read the answer from it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ._backend import Backend, complete
from ._blocks import runs_of
from ._checks import check_config, check_fit, check_parameters, leaves_of, shaped_like
from ._compat import Array, Namespace, Vector, device
from ._config import Config
from ._precision import narrowed, widened, working_dtype
from ._whitening import Factors, initial_factors


class Info(NamedTuple):
    """What one step used. Each field is a scalar on θ's device; `float` or `bool` reads it."""

    step_size: Array
    """β."""
    momentum: Array
    """λ."""
    discount: Array
    """γ."""
    averaging: Array
    """μ."""
    rate: Array
    """The learning rate with which Adam would move about as far, the multiplier included."""
    measured: Array
    """Whether the step evaluated more than g(θ)."""
    skipped: Array
    """Whether a gradient or product was unusable, so that nothing moved."""


class Settings(NamedTuple):
    """The hyperparameters of one step."""

    step_size: Array
    momentum: Array
    discount: Array
    averaging: Array
    trend: Array


class Gauge(NamedTuple):
    """The unit in which gradients are held, so that their squares fit the dtype."""

    unit: Array
    peak: Array  # the largest squared norm accepted, in that unit
    outliers: Array  # how many gradients in a row did not fit the unit


class Sensitivity(NamedTuple):
    """Discounted derivatives with respect to one hyperparameter x, (3)."""

    a: Vector  # S dθ/dx
    b: Vector  # S dm/dx
    c: Vector  # S dθ̄/dx


class Hypergradients(NamedTuple):
    """What Algorithm 1 keeps in order to tune β, λ and μ."""

    started: Array  # steps of start-up so far
    alpha: Array
    eta: Array
    nu: Array
    by_step_size: Sensitivity
    by_momentum: Sensitivity
    u: Vector  # dθ̄/dμ
    mean_q_beta2: Array
    mean_q_lambda2: Array
    mean_q_mu2: Array
    mean_g2: Array
    mean_m2: Array


class Means(NamedTuple):
    """Running means of the default's readings."""

    a: Array
    a2: Array
    b: Array
    s: Array
    s2: Array
    gap2: Array
    base2: Array
    own2: Array
    unrest: Array  # how much the gradient's norm varies between batches, from 0 to 1
    log_passed: Array


class Gap(NamedTuple):
    """What the default keeps in order to tune β."""

    last: Array  # t at the last measurement
    log_rate: Array  # ln(β / (1 − λ))
    age: Array  # steps, less those forgotten because θ̄ lagged
    readings: Array
    streak: Array  # near 1 while reading after reading asks for a higher rate
    top_log_rate: Array
    top_unit: Array  # the largest size of gradients, slowly forgotten
    means: Means


class State(NamedTuple):
    """Everything but θ and the configuration. Treat it as opaque; `export_state` saves it."""

    calls: Any  # an int on the host, so that choosing the kind of step reads nothing back
    starting: Any  # whether start-up still needs its own product; False on the host once over
    t: Array  # steps taken, for the running averages
    gauge: Gauge
    settings: Settings
    shares: Array  # each tensor's rate, over the common one
    m: Vector
    phi: Vector  # θ − θ̄
    mean_square: Vector  # empty without a normalizer
    factors: Factors
    residual: Vector  # None for each leaf that is as wide as the state
    tuner: Hypergradients | Gap | None  # None once frozen


def init(theta: Any, config: Config, *, backend: Backend | None = None) -> State:
    """The state before the first step. `theta` is one array or a sequence of arrays."""
    check_config(config)
    leaves = leaves_of(theta)
    backend = complete(backend, leaves)
    check_parameters(leaves, backend)
    xp = backend.xp
    dtype, place = working_dtype(xp, leaves), device(leaves[0])

    # Each field gets an array of its own: shared buffers could not be donated or overwritten.
    def scalar(value: float = 0.0) -> Array:
        return xp.full((), value, dtype=dtype, device=place)

    def counter() -> Array:
        return xp.zeros((), dtype=xp.int32, device=place)

    def zeros() -> Vector:
        return tuple(xp.zeros_like(x, dtype=dtype) for x in leaves)

    tuner: Hypergradients | Gap
    if config.tuner == "gap":
        tuner = first_gap(counter(), scalar)
    else:
        tuner = Hypergradients(
            started=counter(),
            alpha=scalar(),
            eta=scalar(),
            nu=-xp.log(scalar(0.01)),
            by_step_size=Sensitivity(zeros(), zeros(), zeros()),
            by_momentum=Sensitivity(zeros(), zeros(), zeros()),
            u=zeros(),
            mean_q_beta2=scalar(),
            mean_q_lambda2=scalar(),
            mean_q_mu2=scalar(),
            mean_g2=scalar(),
            mean_m2=scalar(),
        )
    return State(
        calls=0,
        starting=config.tuner == "hypergradient",
        t=counter(),
        # Until the first gradient sets the peak, none counts as a spike.
        gauge=Gauge(unit=scalar(1.0), peak=scalar(1e30), outliers=counter()),
        settings=Settings(scalar(), scalar(0.5), scalar(1.0), scalar(0.99), scalar()),
        shares=xp.ones((len(backend.sizes()),), dtype=dtype, device=place),
        m=zeros(),
        phi=zeros(),
        mean_square=() if config.normalizer == "none" else zeros(),
        factors=initial_factors(xp, runs_of(backend.layout, config), scalar()),
        residual=tuple(None if x.dtype == dtype else xp.zeros_like(x, dtype=dtype) for x in leaves),
        tuner=tuner,
    )


def first_gap(t: Array, scalar: Callable[[float], Array]) -> Gap:
    """The default's tuner at a start. Its rate is safe even for a trained model, and soon grows."""
    log_rate = math.log(1e-5)
    return Gap(
        last=t,
        log_rate=scalar(log_rate),
        age=scalar(0.0),
        readings=scalar(0.0),
        streak=scalar(1.0),
        top_log_rate=scalar(log_rate),
        top_unit=scalar(1.0),
        means=Means(*(scalar(0.0) for _ in Means._fields)),
    )


def averaged(theta: Any, state: State, *, backend: Backend | None = None) -> Any:
    """θ̄, the running average of θ. It is the answer: evaluate and deploy this, not θ."""
    leaves = leaves_of(theta)
    check_fit(leaves, state.phi)
    return shaped_like(theta, average_of(complete(backend, leaves).xp, leaves, state))


def average_of(xp: Namespace, theta: Vector, state: State) -> Vector:
    pairs = zip(widened(xp, theta, state.residual), state.phi, strict=True)
    return narrowed(xp, tuple(x - phi for x, phi in pairs), theta)


def freeze(state: State) -> State:
    """Stop tuning: later steps keep the last β and λ, and cost one gradient.

    The memory of the sensitivities is freed. Call it between steps, not under a compiler.
    """
    if not state.settings.step_size > 0:
        raise ValueError(
            "freeze: there is no step size to keep yet. Take some steps with a gradient that is "
            "not zero first."
        )
    return state._replace(tuner=None)


def check_stages(state: State, config: Config) -> None:
    """Refuse a configuration whose stages are not those that the state was made for."""
    tuner = Gap if config.tuner == "gap" else Hypergradients
    if (
        not isinstance(state.tuner, tuner | None)
        or bool(state.mean_square) == (config.normalizer == "none")
        or (state.factors.roots and config.normalizer != "matrix")
    ):
        raise ValueError(
            "state was made with another normalizer or tuner than config has. Pass the config "
            "that went to init, or the one that import_state gave."
        )
