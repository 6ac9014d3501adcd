"""A run of a JAX task."""

from pathlib import Path

import jax
import numpy as np

from asdm2core import Config

from ..harness.jax_training import Training, ours
from . import jax_peers
from .peers import Peer
from .task import Task, split


class Run(Training):
    """One optimizer on one task and seed."""

    def __init__(
        self, task: Task, path: Path, entrant: Peer | Config, seed: int, device: str
    ) -> None:
        data, model = split(task, path), task.model()
        self._is_peer = isinstance(entrant, Peer)
        method = jax_peers.build(entrant, task) if isinstance(entrant, Peer) else ours(entrant)
        params = model.init(np.random.default_rng(seed), *task.shape)
        self.parameters = sum(leaf.size for leaf in jax.tree.leaves(params))
        super().__init__(params, model.loss, data.train, task.batch, method, device)
        self._loss = jax.jit(model.loss)
        self._probe, self._held_out = jax.device_put((data.probe, data.held_out))

    def evaluate(self) -> dict[str, float]:
        """Return the losses: a peer's at its answer, and ours at the parameters and averaged."""
        judged = self.answer() if self._is_peer else self.params
        losses = {
            "train": self._loss(judged, *self._probe),
            "held_out": self._loss(judged, *self._held_out),
        }
        if not self._is_peer:
            losses["averaged"] = self._loss(self.answer(), *self._held_out)
        return {name: float(loss) for name, loss in losses.items()}
