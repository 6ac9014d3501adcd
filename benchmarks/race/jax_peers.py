"""The peers of the JAX tasks, from optax."""

from functools import partial
from typing import Any, NamedTuple

import jax
import optax
from optax import contrib

from ..harness.jax_training import Method
from . import peers
from .jax_model import Params
from .peers import Peer
from .task import Task


class _Average(NamedTuple):
    steps: jax.Array
    params: Any


def _averaged(transformation: optax.GradientTransformation) -> Method:
    """Add the averaging that DoG's authors require. Their PyTorch package has it; optax has not."""

    def init(params: Any) -> _Average:
        return _Average(jax.numpy.zeros([], "int32"), params)

    def update(updates: Any, state: _Average, params: Any) -> tuple[Any, _Average]:
        weight = (peers.AVERAGING + 1) / (peers.AVERAGING + state.steps + 1)
        moved = optax.apply_updates(params, updates)
        average = optax.incremental_update(moved, state.params, weight)
        return updates, _Average(state.steps + 1, average)

    chain = optax.chain(transformation, optax.GradientTransformation(init, update))
    return Method(chain, lambda _, state: state[-1].params)


def _matrices(params: Params) -> Params:
    return jax.tree.map(lambda leaf: leaf.ndim >= 2, params)


def _hidden_matrices(params: Params) -> Params:
    def mark(hidden: bool, leaf: jax.Array) -> contrib.MuonDimensionNumbers | None:
        return contrib.MuonDimensionNumbers() if hidden and leaf.ndim == 2 else None

    return {name: jax.tree.map(partial(mark, name == "body"), params[name]) for name in params}


def _schedule(peak: float, steps: int) -> optax.Schedule:
    warm_up = peers.warm_up(steps)
    return optax.warmup_cosine_decay_schedule(peak / warm_up, peak, warm_up, steps)


def _muon(steps: int, rate: float, adam_rate: float, rms: float | None = None) -> Method:
    muon = contrib.muon(
        _schedule(rate, steps),
        weight_decay=peers.WEIGHT_DECAY,
        adam_learning_rate=_schedule(adam_rate, steps),
        adam_b2=peers.BETAS[1],
        muon_weight_dimension_numbers=_hidden_matrices,
        consistent_rms=rms,
    )
    return Method(muon)


def _method(peer: Peer, steps: int) -> Method:
    match peer:
        case Peer(peers.ADAMW, float(rate)):
            decay = {"weight_decay": peers.WEIGHT_DECAY, "mask": _matrices}
            return Method(optax.adamw(_schedule(rate, steps), *peers.BETAS, **decay))
        case Peer(peers.MUON, float(rate)):
            return _muon(steps, rate, rate, rms=0.2)
        case Peer(peers.TORCH_MUON):
            return _muon(steps, peers.TORCH_MUON_RATE, peers.ADAM_RATE)
        case Peer(peers.AUTHORS_MUON):
            return _muon(steps, *peers.AUTHORS_MUON_RATES)
        case Peer(peers.SCHEDULE_FREE):
            transformation = contrib.schedule_free_adamw(
                peers.SCHEDULE_FREE_RATE,
                peers.warm_up(steps, peers.SCHEDULE_FREE_WARM_UP),
                *peers.SCHEDULE_FREE_BETAS,
                weight_decay=peers.SCHEDULE_FREE_DECAY,
            )
            return Method(transformation, lambda x, s: contrib.schedule_free_eval_params(s, x))
        case Peer(peers.PRODIGY):
            return Method(contrib.prodigy(optax.cosine_decay_schedule(1.0, steps)))
        case Peer(peers.AVERAGED_PRODIGY):
            return _averaged(contrib.prodigy())
        case Peer(peers.ADAM):
            return Method(optax.adam(peers.ADAM_RATE))
        case Peer(peers.MECHANIC):
            return Method(contrib.mechanize(optax.adam(_schedule(1.0, steps))))
        case Peer(peers.DOG):
            return _averaged(contrib.dog())
    raise ValueError(f"optax has no {peer}; choose from peers.untuned and peers.swept.")


def build(peer: Peer, task: Task) -> Method:
    """Return `peer`, ready for a run of `task`."""
    transformation, answer = method = _method(peer, task.steps)
    if task.clip is None:
        return method
    clipped = optax.chain(optax.clip_by_global_norm(task.clip), transformation)
    return Method(clipped, lambda params, state: answer(params, state[-1]))
