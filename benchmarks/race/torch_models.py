"""The race's PyTorch models."""

import copy
import functools
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..harness.datasets import load
from ..harness.training import Batches
from .tasks import CHARACTERS, CONTEXT, digits

_WIDTH = 48  # Of the transformer.
_HEADS = 3


def _cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, -2), y.flatten())


class Model(nn.Module):
    """A network that returns its loss. The matrices of `body` are the ones that Muon takes."""

    def __init__(
        self,
        stem: list[nn.Module],
        body: list[nn.Module],
        head: nn.Module,
        loss: Callable[[Tensor, Tensor], Tensor] = _cross_entropy,
    ) -> None:
        super().__init__()
        self.stem, self.body, self.head = nn.Sequential(*stem), nn.Sequential(*body), head
        self.loss = loss

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the mean loss on these rows."""
        return self.loss(self.head(self.body(self.stem(x))), y)


class _Embedding(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.characters = nn.Parameter(0.02 * torch.randn(CHARACTERS, _WIDTH))
        self.positions = nn.Parameter(0.02 * torch.randn(CONTEXT, _WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        return functional.embedding(x, self.characters) + self.positions


class _Block(nn.Module):
    """A pre-norm transformer block with causal attention."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH))
        self.merge = nn.Linear(_WIDTH, _WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(_WIDTH),
            nn.Linear(_WIDTH, 4 * _WIDTH),
            nn.GELU(),
            nn.Linear(4 * _WIDTH, _WIDTH),
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        output: Tensor = x + self.feed_forward(x)
        return output


def _relu() -> Model:
    body = [nn.Linear(196, 96), nn.ReLU(), nn.Linear(96, 96), nn.ReLU()]
    return Model([], body, nn.Linear(96, 10))


def _regression() -> Model:
    body = [nn.Linear(11, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU()]
    return Model([], body, nn.Linear(64, 1), functional.mse_loss)


def _cnn() -> Model:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]

    body = [*stage(16, 32), *stage(32, 64), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return Model(stage(3, 16), body, nn.Linear(64, 10))


def _transformer() -> Model:
    body = [_Block(), _Block(), nn.LayerNorm(_WIDTH)]
    return Model([_Embedding()], body, nn.Linear(_WIDTH, CHARACTERS))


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


_FROM_SCRATCH = {"relu": _relu, "regression": _regression, "cnn": _cnn, "transformer": _transformer}


def build(task: str, path: Path, seed: int) -> Model:
    """Return a task's model at its first weights."""
    if task == "finetune":
        return copy.deepcopy(_pretrained(path))
    torch.manual_seed(seed)
    return _FROM_SCRATCH[task]()
