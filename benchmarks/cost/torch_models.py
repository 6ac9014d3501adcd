"""PyTorch models beyond the race's."""

import itertools
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from asdm2.torch import ASDM2
from asdm2core import Config

from ..harness import machine
from ..harness.datasets import Rows
from .cases import AUTOENCODER
from .whole import WIDTHS, Run


def _network(model: str) -> nn.Module:
    """Return dense layers. The autoencoder has sigmoids, except on the code in its middle."""
    torch.manual_seed(0)
    *hidden, last = (nn.Linear(*sizes) for sizes in itertools.pairwise(WIDTHS[model]))
    activations: list[nn.Module] = [
        nn.Sigmoid() if model == AUTOENCODER else nn.GELU() for _ in hidden
    ]
    if model == AUTOENCODER:
        activations[len(hidden) // 2] = nn.Identity()
    return nn.Sequential(*itertools.chain(*zip(hidden, activations, strict=True)), last)


def training(model: str, rows: Rows, batch: int, config: Config | None, device: str) -> Run:
    """Return a run of ours, or with no `config` of the baseline."""
    return _Training(model, rows, config, device)


class _Training:
    compile_seconds = 0.0

    def __init__(self, model: str, rows: Rows, config: Config | None, device: str) -> None:
        torch.set_flush_denormal(True)  # As XLA does.
        self._place = "cuda" if device == "gpu" else "cpu"
        self._x = torch.from_numpy(rows.x).to(self._place)
        self._network = _network(model).to(self._place)
        self._clock = machine.clock(device)
        self._optimizer: torch.optim.Optimizer
        if config:
            # A run of the paper's length is compiled nearly throughout; this one is too short.
            compile = True if model == AUTOENCODER else None
            self._optimizer = ASDM2(self._network, config, exact_products=False, compile=compile)
        elif model == AUTOENCODER:
            self._optimizer = torch.optim.SGD(self._network.parameters(), 1e-4, 0.9, fused=True)
        else:
            self._optimizer = torch.optim.AdamW(self._network.parameters(), fused=True)

    def _closure(self, x: Tensor) -> Tensor:
        self._optimizer.zero_grad()
        loss = functional.binary_cross_entropy_with_logits(self._network(x), x, reduction="sum")
        torch.autograd.backward(loss / len(x))
        return loss

    def _now(self) -> float:
        if self._place == "cuda":
            torch.cuda.synchronize()
        return self._clock()

    def advance(self, batches: np.ndarray) -> float:
        """Take a step on each batch of row numbers, and return the seconds that took.

        A step that compiles is counted at the mean of the others.
        """
        all_rows, compiling, left_out = torch.from_numpy(batches).to(self._place), 0.0, 0
        start = self._now()
        for rows in all_rows:
            before = self._clock()
            self._optimizer.step(partial(self._closure, self._x[rows]))  # type: ignore[arg-type]
            so_far = getattr(self._optimizer, "compile_seconds", 0.0)
            if so_far != self.compile_seconds:
                self.compile_seconds, left_out = so_far, left_out + 1
                compiling += self._now() - before
        return (self._now() - start - compiling) * len(batches) / max(1, len(batches) - left_out)
