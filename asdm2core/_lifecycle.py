"""Starting a run, reading its answer, and stopping its tuner."""

from typing import Any

from . import _average
from ._backend import Backend, complete
from ._blocks import runs_of
from ._checks import check_config, check_fit, check_parameters, leaves_of, shaped_like
from ._compat import Array, Vector, device
from ._config import Config
from ._precision import cast, narrowed, widened, working_dtype
from ._state import NEWCOMER, Gauge, Settings, State, like_theta
from ._whitening import initial_factors
from .tuners import hypergradient, slope


def init(theta: Any, config: Config, *, backend: Backend | None = None) -> State:
    """The state before the first step. `theta` is one array or a sequence of arrays."""
    check_config(config)
    leaves = leaves_of(theta)
    backend = complete(backend, leaves)
    check_parameters(leaves, backend)
    xp, paper = backend.xp, config.tuner == "hypergradient"
    dtype, place = working_dtype(xp, leaves), device(leaves[0])

    # Each field gets an array of its own: shared buffers could not be donated or overwritten.
    def scalar(value: float = 0.0) -> Array:
        return xp.full((), value, dtype=dtype, device=place)

    def counter() -> Array:
        return xp.zeros((), dtype=xp.int32, device=place)

    def zeros() -> Vector:
        return tuple(xp.zeros_like(x, dtype=dtype) for x in leaves)

    return State(
        calls=0,
        starting=paper,
        t=counter(),
        # Until the first gradient sets the peak, none counts as a spike.
        gauge=Gauge(unit=scalar(1.0), peak=scalar(1e30), outliers=counter()),
        settings=Settings(scalar(), scalar(0.5), scalar(1.0), scalar(0.99)),
        shares=xp.full(
            (len(backend.sizes()),), 1.0 if paper else NEWCOMER, dtype=dtype, device=place
        ),
        m=zeros() if paper else (),
        phi=zeros() if paper else (),
        average=None if paper else _average.first(cast(xp, leaves, dtype), counter(), backend),
        mean_square=() if config.normalizer == "none" else zeros(),
        factors=initial_factors(xp, runs_of(backend.layout, config), scalar()),
        residual=tuple(None if x.dtype == dtype else xp.zeros_like(x, dtype=dtype) for x in leaves),
        tuner=hypergradient.first(xp, counter(), scalar, zeros)
        if paper
        else slope.first(leaves, dtype, backend),
    )


def averaged(theta: Any, state: State, *, backend: Backend | None = None) -> Any:
    """θ̄, the running average of θ: the presets' answer, and a less noisy one for the default."""
    leaves = leaves_of(theta)
    check_fit(leaves, like_theta(state))
    backend = complete(backend, leaves)
    with backend.quiet():
        return shaped_like(theta, average_of(leaves, state, backend))


def average_of(theta: Vector, state: State, backend: Backend) -> Vector:
    xp = backend.xp
    if state.average is not None:
        return narrowed(xp, _average.point(theta, state, backend), theta)
    pairs = zip(widened(xp, theta, state.residual), state.phi, strict=True)
    return narrowed(xp, tuple(x - phi for x, phi in pairs), theta)


def freeze(state: State) -> State:
    """Stop tuning: later steps keep the last β and λ, and cost one gradient.

    The tuner's memory is freed. Call it between steps, not under a compiler.
    """
    if not (state.t > 0 and state.settings.step_size > 0):
        raise ValueError(
            "freeze: there is no step size to keep yet. Take some steps with a gradient that is "
            "not zero first."
        )
    return state._replace(tuner=None)


def check_stages(state: State, config: Config) -> None:
    """Refuse a configuration whose stages are not those that the state was made for."""
    if (
        bool(state.m) != (config.tuner == "hypergradient")
        or bool(state.mean_square) == (config.normalizer == "none")
        or (state.factors.roots and config.normalizer != "matrix")
    ):
        raise ValueError(
            "state was made with another normalizer or tuner than config has. Pass the config "
            "that went to init, or the one that import_state gave."
        )
