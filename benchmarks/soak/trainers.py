"""Least squares through each adapter, behind one interface."""

import functools
import io
import pickle
import tempfile
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from asdm2core import Config

Floats = NDArray[np.float32]


class Trainer(Protocol):
    def step(self, x: Floats, y: Floats, scale: Floats) -> bool:
        """Step on a batch whose loss is multiplied by `scale`, and say whether it was skipped."""

    def resume(self) -> Any:
        """Save to bytes, go on with a new optimizer loaded from them, and give what was saved."""

    def answer(self) -> Any: ...


def loss(w: Any, x: Any, y: Any) -> Any:
    return ((x @ w - y) ** 2).mean()


class NumPyTrainer:
    def __init__(self, start: Floats, config: Config) -> None:
        from asdm2.numpy import ASDM2

        self.new = functools.partial(ASDM2, start, config)
        self.opt = self.new()

    def step(self, x: Floats, y: Floats, scale: Floats) -> bool:
        with np.errstate(all="ignore"):
            info = self.opt.step(lambda w: scale * (x.T @ (x @ w - y) * (2 / y.size)))
        return bool(info.skipped)

    def resume(self) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            self.opt.save(Path(folder, "run.npz"))
            self.opt = self.new()
            self.opt.load(Path(folder, "run.npz"))
        return self.opt.state_dict()

    def answer(self) -> Any:
        return self.opt.params


class TorchTrainer:
    def __init__(self, start: Floats, config: Config) -> None:
        import torch

        from asdm2.torch import ASDM2

        self.torch, self.w = torch, torch.tensor(start, requires_grad=True)
        self.new = functools.partial(ASDM2, [self.w], config)
        self.opt = self.new()

    def step(self, x: Floats, y: Floats, scale: Floats) -> bool:
        inputs, targets, factor = map(self.torch.from_numpy, (x, y, scale))
        self.opt.step(lambda: factor * loss(self.w, inputs, targets))
        return bool(self.opt.info and self.opt.info.skipped)

    def resume(self) -> Any:
        file = io.BytesIO()
        self.torch.save(self.opt.state_dict(), file)
        saved = self.torch.load(io.BytesIO(file.getvalue()))
        self.opt = self.new()
        self.opt.load_state_dict(saved)
        return saved

    def answer(self) -> Any:
        return self.w.detach().numpy()


class JaxTrainer:
    def __init__(self, start: Floats, config: Config) -> None:
        import jax

        import asdm2.jax

        self.adapter, self.config, tx = asdm2.jax, config, asdm2.jax.optimizer(config)

        def update(w: Any, state: Any, x: Any, y: Any, scale: Any) -> Any:
            def value(w: Any) -> Any:
                return scale * loss(w, x, y)

            move, state = tx.update(jax.grad(value)(w), state, w, value_fn=value)
            return w + move, state, asdm2.jax.info(state).skipped

        self.update, self.w = jax.jit(update), jax.numpy.asarray(start)
        self.state = tx.init(self.w)

    def step(self, x: Floats, y: Floats, scale: Floats) -> bool:
        self.w, self.state, skipped = self.update(self.w, self.state, x, y, scale)
        return bool(skipped)

    def resume(self) -> Any:
        saved = pickle.loads(pickle.dumps(self.adapter.export_state(self.state, self.config)))
        self.state, _ = self.adapter.import_state(saved, self.w)
        return saved

    def answer(self) -> Any:
        return np.asarray(self.adapter.averaged(self.w, self.state))


TRAINERS: dict[str, Any] = {"numpy": NumPyTrainer, "torch": TorchTrainer, "jax": JaxTrainer}
