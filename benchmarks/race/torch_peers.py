"""The peers of the PyTorch tasks, each from its own library and on its fastest path."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from dog import DoG, PolynomialDecayAverager
from mechanic_pytorch import mechanize
from prodigyopt import Prodigy
from prodigyplus import ProdigyPlusScheduleFree
from pytorch_optimizer import SOAP, Muon
from pytorch_optimizer.optimizer.muon import base as muon_base
from pytorch_optimizer.optimizer.utils.matrix import zero_power_via_newton_schulz_5
from schedulefree import AdamWScheduleFree
from torch import Tensor, nn

from . import peers
from .peers import Peer
from .torch_models import Model


class Stepper:
    """An optimizer, with what its authors say to do around each step and before evaluating."""

    def __init__(self, optimizer: Any, schedule: Callable[[int], float] | None = None) -> None:
        self.optimizer = optimizer
        self._schedule = schedule
        self._peaks = [group["lr"] for group in optimizer.param_groups]
        self._count = 0

    def step(self, loss: Callable[[], Tensor]) -> None:
        """Take one step on the batch that `loss` evaluates."""
        if self._schedule is not None:
            for group, peak in zip(self.optimizer.param_groups, self._peaks, strict=True):
                group["lr"] = peak * self._schedule(self._count)
        self._count += 1
        self.optimizer.zero_grad()
        torch.autograd.backward(loss())
        self.optimizer.step()

    def copy_answer(self, model: nn.Module, target: nn.Module) -> None:
        """Load `target` with the weights to evaluate."""
        target.load_state_dict(model.state_dict())


class _ScheduleFree(Stepper):
    def __init__(self, optimizer: Any) -> None:
        super().__init__(optimizer)
        optimizer.train()

    def copy_answer(self, model: nn.Module, target: nn.Module) -> None:
        self.optimizer.eval()
        super().copy_answer(model, target)
        self.optimizer.train()


class _AveragedDoG(Stepper):
    def __init__(self, model: Model) -> None:
        batch_norm = any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
        super().__init__(DoG(model.parameters(), reps_rel=1e-4 if batch_norm else 1e-6))
        self._averager = PolynomialDecayAverager(model, peers.DOG_AVERAGING)

    def step(self, loss: Callable[[], Tensor]) -> None:
        super().step(loss)
        self._averager.step()

    def copy_answer(self, model: nn.Module, target: nn.Module) -> None:
        super().copy_answer(self._averager.averaged_model, target)


def _cosine(warm_up: int, steps: int, step: int) -> float:
    if step < warm_up:
        return (step + 1) / warm_up
    return 0.5 * (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up)))


def _muon(model: Model, rate: float, adam_rate: float, *, match_adam: bool) -> Any:
    """Return pytorch-optimizer's Muon, which unlike torch.optim's takes convolutions."""
    hidden = [param for param in model.body.parameters() if param.ndim >= 2]
    rest = [param for param in model.parameters() if all(param is not other for other in hidden)]
    # Both libraries fix the iteration's type to bfloat16, which most CPUs emulate at many times
    # the cost of float32.
    dtype = torch.bfloat16 if hidden[0].is_cuda else torch.float32
    iteration = partial(zero_power_via_newton_schulz_5, dtype=dtype)
    muon_base.zero_power_via_newton_schulz_5 = iteration  # type: ignore[attr-defined]
    groups = [{"params": hidden, "use_muon": True}, {"params": rest, "use_muon": False}]
    return Muon(groups, lr=rate, adamw_lr=adam_rate, use_adjusted_lr=match_adam, foreach=True)


def build(peer: Peer, model: Model, steps: int) -> Stepper:
    """Return `peer`, ready for a run of `steps` on `model`."""
    params, warm_up = list(model.parameters()), peers.warm_up(steps)
    schedule = partial(_cosine, warm_up, steps)
    match peer:
        case Peer(peers.ADAM):
            return Stepper(torch.optim.Adam(params, peers.ADAM_RATE, fused=True))
        case Peer(peers.SCHEDULE_FREE):
            rate = peers.SCHEDULE_FREE_RATE
            return _ScheduleFree(AdamWScheduleFree(params, rate, warmup_steps=warm_up))
        case Peer(peers.PRODIGY):
            return Stepper(Prodigy(params), partial(_cosine, 0, steps))
        case Peer(peers.PRODIGY_SCHEDULE_FREE):
            return _ScheduleFree(ProdigyPlusScheduleFree(params, split_groups=False))
        case Peer(peers.MECHANIC):
            return Stepper(mechanize(torch.optim.Adam)(params, 1.0, fused=True), schedule)
        case Peer(peers.DOG):
            return _AveragedDoG(model)
        case Peer(peers.MUON):
            return Stepper(_muon(model, peers.MUON_RATE, peers.MUON_ADAM_RATE, match_adam=False))
        case Peer(peers.TUNED_ADAMW, float(rate)):
            return Stepper(torch.optim.AdamW(params, rate, weight_decay=0.0, fused=True), schedule)
        case Peer(peers.TUNED_MUON, float(rate)):
            return Stepper(_muon(model, rate, rate, match_adam=True), schedule)
        case Peer(peers.TUNED_SOAP, float(rate)):
            return Stepper(SOAP(params, rate, weight_decay=0.0), schedule)
    raise ValueError(f"No peer {peer}; choose from peers.UNTUNED, or peers.TUNED with a rate.")
