"""The small tier's PyTorch models."""

import copy
import functools
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

from ...harness.datasets import load
from ...harness.training import Batches
from ..task import Task
from ..torch_model import Model
from ..transformer import Block, Embedding
from .tasks import CHARACTERS, CONTEXT, digits

_WIDTH = 48  # Of the transformer.
_HEADS = 3


def _relu(task: Task, path: Path) -> Model:
    body = [nn.Linear(196, 96), nn.ReLU(), nn.Linear(96, 96), nn.ReLU()]
    return Model([], body, nn.Linear(96, 10))


def _regression(task: Task, path: Path) -> Model:
    body = [nn.Linear(11, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU()]
    return Model([], body, nn.Linear(64, 1), functional.mse_loss)


def _cnn(task: Task, path: Path) -> Model:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]

    body = [*stage(16, 32), *stage(32, 64), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return Model(stage(3, 16), body, nn.Linear(64, 10))


def _transformer(task: Task, path: Path) -> Model:
    body = [Block(_WIDTH, _HEADS), Block(_WIDTH, _HEADS), nn.LayerNorm(_WIDTH)]
    return Model([Embedding(CHARACTERS, CONTEXT, _WIDTH)], body, nn.Linear(_WIDTH, CHARACTERS))


@functools.cache
def _pretrained(path: Path) -> Model:
    """Train a CNN on the first 40,000 upright digits. Every seed fine-tunes this one."""
    torch.manual_seed(0)
    stem = [nn.Unflatten(1, (1, 28)), nn.Conv2d(1, 16, 5, stride=2, padding=2), nn.GELU()]
    body = [
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.GELU()),
        *(nn.Conv2d(32, 32, 3, stride=2), nn.GELU()),
        *(nn.Flatten(), nn.Linear(288, 64), nn.GELU()),
    ]
    model = Model(stem, body, nn.Linear(64, 10))
    x, y = map(torch.from_numpy, digits(load(path).take(slice(40_000))))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    batches = torch.from_numpy(Batches(len(x), 64, seed=0).draw(625))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for rows in batches:
        model(x[rows], y[rows]).backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return model


def _finetune(task: Task, path: Path) -> Model:
    return copy.deepcopy(_pretrained(path))


MODELS = {
    "relu": _relu,
    "regression": _regression,
    "cnn": _cnn,
    "transformer": _transformer,
    "finetune": _finetune,
}
