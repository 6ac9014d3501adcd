"""What a run has learned, and what a step reports."""

from typing import Any, NamedTuple

from ._compat import Array, Namespace, Vector
from ._whitening import Factors

NEWCOMER = 2**-6  # the share of a tensor that joins the default in mid-run, until it is first tuned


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
    """Whether the step tuned. None does after `freeze`."""
    skipped: Array
    """Whether a gradient or product was unusable, so that nothing moved."""


class Settings(NamedTuple):
    """The hyperparameters of one step."""

    step_size: Array
    momentum: Array
    discount: Array
    averaging: Array


class Gauge(NamedTuple):
    """The unit in which gradients are held, so that their squares fit the dtype."""

    unit: Array
    peak: Array  # the largest squared norm accepted, in that unit
    outliers: Array  # how many gradients in a row did not fit the unit


class Average(NamedTuple):
    """The default's θ̄."""

    point: Vector
    table: Array  # for each tensor: |θ − θ̄|² as it was left, and how often that has since shrunk
    skipped: Array  # steps in a row


class State(NamedTuple):
    """Everything but θ and the configuration. Treat it as opaque; `export_state` saves it."""

    calls: Any  # an int on the host, so that choosing the kind of step reads nothing back
    starting: Any  # whether start-up still needs its own product; False on the host once over
    t: Array  # steps taken, for the running averages
    gauge: Gauge
    settings: Settings
    shares: Array  # each tensor's rate, over the common one
    m: Vector  # empty in the default, where the move of θ̄ stands in for it
    phi: Vector  # θ − θ̄; empty in the default, whose θ may change between steps
    average: Any  # an `Average` in the default, and None in the presets
    mean_square: Vector  # empty without a normalizer
    factors: Factors
    residual: Vector  # None for each leaf that is as wide as the state
    tuner: Any  # the state of a module of `tuners`; None once frozen


def info_of(xp: Namespace, now: Settings, multiplier: Any, tuner: Any, skipped: Array) -> Info:
    rate = multiplier * now.step_size / (1 - now.momentum)
    return Info(*now, rate, xp.full_like(skipped, tuner is not None), skipped)


def like_theta(state: State) -> Vector:
    """A vector that every state has."""
    return state.phi or state.average.point
