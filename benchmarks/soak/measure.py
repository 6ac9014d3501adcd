"""One long run, and what counts as passing."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import psutil

from asdm2core import Config

from .trainers import TRAINERS, Trainer, loss

RESUMES = 100
FAULTS = math.nan, math.inf, 0.0, 1e20  # factors of the loss, taken in turn
FAULT_EVERY = 499  # a prime, so that faults meet every kind of step
BURST_EVERY, BURST = 25, 5  # every so many faults, one lasts for several steps

MOST_LOSS = 1.02  # over the undisturbed run's
MOST_GROWTH = 10.0  # MB


def scale_at(t: int) -> float:
    """The factor of the loss at step t, counted from 0."""
    number, phase = divmod(t, FAULT_EVERY)
    length = BURST if number % BURST_EVERY == 0 else 1
    return FAULTS[number % len(FAULTS)] if number and phase < length else 1.0


def soak(backend: str, config: Config, steps: int, disturbed: bool) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4096, 8), dtype=np.float32) * np.geomspace(1, 0.1, 8, dtype="float32")
    y = (x @ rng.standard_normal((8, 4)) + 0.1 * rng.standard_normal((4096, 4))).astype("float32")
    trainer: Trainer = TRAINERS[backend](np.zeros((8, 4), "float32"), config)

    faults = skipped = missed = 0
    finite, resident = True, []
    for t in range(steps):
        rows, scale = rng.integers(len(x), size=16), scale_at(t) if disturbed else 1.0
        was_skipped = trainer.step(x[rows], y[rows], np.array(scale, "float32"))
        faults += scale != 1
        skipped += was_skipped
        missed += not (math.isfinite(scale) or was_skipped)
        if (t + 1) % max(steps // RESUMES, 1) == 0:
            finite &= is_finite(trainer.resume() if disturbed else trainer.answer())
            resident.append(psutil.Process().memory_info().rss / 1e6)
    return {
        "faults": faults,
        "skipped": skipped,
        "missed": missed,
        "finite": finite,
        # The first tenth pays for compilation and for the allocators' pools.
        "growth": max(resident) - resident[len(resident) // 10],
        "loss": float(loss(trainer.answer(), x, y)),
        "optimum": float(loss(np.linalg.lstsq(x, y)[0], x, y)),
    }


def is_finite(saved: Any) -> bool:
    """Whether every number in nested containers is."""
    if isinstance(saved, Mapping):
        saved = list(saved.values())
    if isinstance(saved, list | tuple):
        return all(map(is_finite, saved))
    return saved is None or isinstance(saved, str) or bool(np.isfinite(np.asarray(saved)).all())


def complaints(run: Mapping[str, Any], undisturbed: Mapping[str, Any]) -> list[str]:
    """What is wrong with a run. Each test is written so that NaN fails it."""
    passed = {
        "state not finite": run["finite"],
        "bad step not skipped": not run["missed"],
        "memory grew": run["growth"] <= MOST_GROWTH,
        "loss too high": run["loss"] <= MOST_LOSS * undisturbed["loss"],
        "undisturbed run failed": undisturbed["loss"] <= 2 * undisturbed["optimum"],
    }
    return [complaint for complaint, fine in passed.items() if not fine]
