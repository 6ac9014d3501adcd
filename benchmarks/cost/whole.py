"""Whole training steps, in turns with those of AdamW or, for the presets, of momentum."""

from importlib import import_module
from pathlib import Path
from typing import Protocol

import numpy as np

from asdm2core import Config

from ..harness.datasets import Rows
from ..harness.store import Record
from ..harness.training import Batches
from ..paper import published
from ..race import peers
from ..race.measure import start
from . import gpu
from .cases import AUTOENCODER, SETTINGS, TASKS, Whole

WIDTHS = {
    AUTOENCODER: (784, *published.AUTOENCODERS["MNIST"].hidden, 784),
    "wide-mlp": (256, 256, 256, 256),
    "small-batch": (256, 512, 512, 256),
}
_BATCH = {AUTOENCODER: published.BATCH, "wide-mlp": 256, "small-batch": 64, "attention": 8}
_ROWS = 1024
_TURNS = 50  # short ones, so that both sides meet the same changes in the machine's speed
_GPU_REHEARSAL = 320


class Run(Protocol):
    """One optimizer on one model, in either framework."""

    compile_seconds: float

    def advance(self, batches: np.ndarray) -> float:
        """Take a step on each batch of row numbers, and return the seconds, less compilation."""


def _rows(model: str) -> Rows:
    """Random data. The cost of a step does not depend on what it learns."""
    random = np.random.default_rng(0)
    if model in WIDTHS:
        x = random.random((_ROWS, WIDTHS[model][0]), np.float32)
        return Rows(x, x)
    tokens = random.integers(64, size=(_ROWS, 33), dtype=np.int32)
    return Rows(tokens[:, :-1], tokens[:, 1:])


def _start(
    case: Whole, config: Config | None, path: Path | None, device: str
) -> tuple[Run, Batches]:
    """Return a run of ours, or with no `config` of the baseline."""
    if path is None:
        models = import_module(f".{case.interface}_models", __package__)
        batch = _BATCH[case.model]
        run = models.training(case.model, _rows(case.model), batch, config, device)
        return run, Batches(_ROWS, batch, 0)
    return start(TASKS[case.model], path, config or peers.Peer(peers.ADAM), 0, device)


def measure(case: Whole, path: Path | None, device: str) -> Record:
    """Return the mean seconds of our step, over the whole run, and of the baseline's."""
    config = SETTINGS[case.setting]
    compiling = 0.0
    if device == "gpu" and case.interface == "torch":
        # Fills the compiler's cache, which would otherwise happen in this worker's turn.
        rehearsal, batches = _start(case, config, path, device)
        rehearsal.advance(batches.draw(min(case.steps, _GPU_REHEARSAL)))
        compiling = rehearsal.compile_seconds
    ours, batches = _start(case, config, path, device)
    baseline, _ = _start(case, None, path, device)
    baseline.advance(batches.draw(3))  # Allocates its state and the framework's kernels.
    if config.tuner == "hypergradient":
        ours.advance(batches.draw(config.t0 + 2))  # Start-up takes one more product.

    turn = max(4, -(-case.steps // _TURNS))  # A jitted loop maps its temporaries once a turn.
    block = max(3, turn // 3)  # The baseline's steps all cost the same.
    seconds, baselines = 0.0, []
    for done in range(0, case.steps, turn):
        with gpu.turn(device):
            seconds += ours.advance(batches.draw(min(turn, case.steps - done)))
            baseline.advance(batches.draw(1))  # Brings its arrays back into the cache.
            baselines.append(baseline.advance(batches.draw(block)) / block)
    return {
        "ours": seconds / case.steps,
        "baseline": float(np.mean(baselines)),
        "compile": max(compiling, ours.compile_seconds),
    }
