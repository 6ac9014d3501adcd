"""One run under the paper's protocol."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from asdm2.jax import info
from asdm2core import Config

from ..harness.datasets import Rows
from ..harness.jax_training import Loss, Method, Training, ours
from ..harness.store import Record
from ..harness.training import Batches
from . import networks
from .methods import Classic
from .published import ADAPTED, BATCH

_STRETCH = 1000  # Steps whose row numbers are drawn at once, and rows evaluated at once.
_READINGS = 20


def start(
    rows: Rows, network: networks.Network, entrant: Classic | Config, seed: int, device: str
) -> tuple[Training, Batches]:
    """Return a run before its first step, and its minibatches."""
    method = Method(entrant.build()) if isinstance(entrant, Classic) else ours(entrant)
    params = network.init(np.random.default_rng(seed))
    training = Training(params, network.loss, rows, BATCH, method, device)
    return training, Batches(len(rows.x), BATCH, seed)


def _whole_set(error: Loss, params: Any, rows: Rows) -> float:
    parts = [rows.take(slice(first, first + _STRETCH)) for first in range(0, len(rows.x), _STRETCH)]
    compiled = jax.jit(error)
    errors = [float(compiled(params, *part)) for part in parts]
    return float(np.average(errors, weights=[len(part.x) for part in parts]))


def run(
    problem: str, path: Path | None, entrant: Classic | Config, steps: int, seed: int, device: str
) -> Record:
    """Train, and return the final error on the whole set.

    For ASDM2, also return the means of β, λ, γ and μ over the middle fiftieth of the run: single
    steps differ widely when a guard acts.
    """
    rows, network = networks.build(problem, path)
    training, batches = start(rows, network, entrant, seed, device)
    middle = set(np.linspace(0.49 * steps, 0.51 * steps, _READINGS).round().astype(int).tolist())
    stops = sorted({*range(0, steps, _STRETCH), *middle, steps})
    seconds, readings = 0.0, []
    for stop, gap in zip(stops[1:], np.diff(stops), strict=True):
        seconds += training.advance(batches.draw(gap))
        if stop in middle and isinstance(entrant, Config):
            readings.append([float(getattr(info(training.state), name)) for name in ADAPTED])
    return {
        "loss": _whole_set(network.error, training.answer(), rows),
        "midway": np.mean(readings, axis=0).tolist() if readings else None,
        "rows": len(rows.x),
        "seconds": seconds,
        "compile": training.compile_seconds,
    }
