"""The job that every trainer runs, and the plain run that it must equal."""

import runpy
import sys
from pathlib import Path

import torch

from asdm2core import Config
from tests.torch.plain import Plain, batch, enough_steps, squared_error

MICRO, ROWS, CLIP = 3, 4, 0.05  # micro-batches a step, rows in each, and a clip that always fires
STEPS = enough_steps(Config())


def rows(steps=STEPS):
    """The rows of `batch(0)`, `batch(1)` and so on, in order."""
    return [row for count in range(steps) for row in zip(*batch(count), strict=True)]


def clipped(gradients):
    norm = torch.cat([g.reshape(-1) for g in gradients]).norm()
    return [g * (CLIP / (norm + 1e-6)).clamp(max=1) for g in gradients]


def plain_run(model, config, steps=STEPS, multiplier=lambda count: 1.0, **options):
    """The run, with the loss and the rate of each step."""
    plain, losses, rates = Plain(model, config), [], []
    for count in range(steps):
        loss = plain.step(
            lambda model, count=count: squared_error(model, *batch(count)),
            multiplier=multiplier(count),
            **{"transform": clipped} | options,
        )
        losses.append(float(loss))
        rates.append(float(plain.info.rate))
    return plain.model, losses, rates


def run_example(name, monkeypatch, *arguments):
    path = str(Path(__file__).parents[2] / "examples" / name)
    monkeypatch.setattr(sys, "argv", [path, *map(str, arguments)])
    runpy.run_path(path, run_name="__main__")
