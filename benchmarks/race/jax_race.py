"""A run of a JAX task, with optax's peers."""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from optax import contrib

from asdm2core import Config

from ..harness.jax_training import Method, Training, ours
from . import peers
from .hard_models import HARD_MODELS
from .jax_models import MODELS, Params
from .peers import Peer
from .tasks import Task, split


class _Average(NamedTuple):
    steps: jax.Array
    params: Any


def _polynomial_average() -> optax.GradientTransformation:
    """The averaging that DoG's authors require. Their PyTorch package has it; optax does not."""

    def init(params: Any) -> _Average:
        return _Average(jax.numpy.zeros([], np.int32), params)

    def update(updates: Any, state: _Average, params: Any) -> tuple[Any, _Average]:
        weight = (peers.DOG_AVERAGING + 1) / (peers.DOG_AVERAGING + state.steps + 1)
        moved = optax.apply_updates(params, updates)
        average = optax.incremental_update(moved, state.params, weight)
        return updates, _Average(state.steps + 1, average)

    return optax.GradientTransformation(init, update)


def _hidden_matrices(params: Params) -> Params:
    def mark(hidden: bool, leaf: jax.Array) -> contrib.MuonDimensionNumbers | None:
        return contrib.MuonDimensionNumbers() if hidden and leaf.ndim == 2 else None

    return {name: jax.tree.map(partial(mark, name == "body"), params[name]) for name in params}


def _peer(peer: Peer, steps: int) -> Method:
    warm_up = peers.warm_up(steps)
    peak = 1.0 if peer.rate is None else peer.rate
    schedule = optax.warmup_cosine_decay_schedule(peak / warm_up, peak, warm_up, steps)
    muon = partial(contrib.muon, muon_weight_dimension_numbers=_hidden_matrices, adam_b2=0.95)
    match peer.name:
        case peers.ADAM:
            return Method(optax.adam(peers.ADAM_RATE))
        case peers.SCHEDULE_FREE:
            return Method(
                contrib.schedule_free_adamw(peers.SCHEDULE_FREE_RATE, warm_up),
                lambda params, state: contrib.schedule_free_eval_params(state, params),
            )
        case peers.PRODIGY:
            return Method(contrib.prodigy(optax.cosine_decay_schedule(1.0, steps)))
        case peers.MECHANIC:
            return Method(contrib.mechanize(optax.adam(schedule)))
        case peers.DOG:
            chain = optax.chain(contrib.dog(), _polynomial_average())
            return Method(chain, lambda _, state: state[-1].params)
        case peers.MUON:
            return Method(muon(peers.MUON_RATE, adam_learning_rate=peers.MUON_ADAM_RATE))
        case peers.TUNED_ADAMW:
            return Method(optax.adamw(schedule, weight_decay=0.0))
        case peers.TUNED_MUON:
            return Method(muon(schedule, consistent_rms=0.2))
    raise ValueError(f"optax has no {peer.name}; choose from peers.UNTUNED and peers.TUNED.")


class Run(Training):
    """One optimizer on one task and seed."""

    def __init__(
        self, task: Task, path: Path, entrant: Peer | Config, seed: int, device: str
    ) -> None:
        data, model = split(task, path), (MODELS | HARD_MODELS)[task.name]
        method = _peer(entrant, task.steps) if isinstance(entrant, Peer) else ours(entrant)
        params = model.init(np.random.default_rng(seed))
        super().__init__(params, model.loss, data.train, task.batch, method, device)
        self._loss = jax.jit(model.loss)
        self._evaluated = jax.device_put((data.probe, data.held_out))

    def evaluate(self) -> tuple[float, float]:
        """Return the training loss and the held-out loss."""
        answer = self.answer()
        train, held_out = (float(self._loss(answer, *rows)) for rows in self._evaluated)
        return train, held_out
