"""The peers of the PyTorch tasks, each from its own library and on its fastest path."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any
from unittest import mock

import torch
from dog import DoG, PolynomialDecayAverager
from mechanic_pytorch import mechanize
from prodigyopt import Prodigy
from prodigyplus import ProdigyPlusScheduleFree
from pytorch_optimizer import SOAP
from schedulefree import AdamWScheduleFree
from torch import Tensor, nn

from . import peers
from .peers import Peer
from .task import Task
from .torch_model import Model, trained

Schedule = Callable[[int], float]

# SOAP leaves a longer side alone. Rotating a side of 1,536 would treble the cost of a step.
_WIDEST_ROTATION = 1024


class Stepper:
    """Optimizers, with what their authors say to do around each step and before evaluating."""

    clip: float | None = None

    def __init__(
        self, params: Sequence[Tensor], *optimizers: Any, schedule: Schedule | None = None
    ):
        self.params, self.optimizers, self._schedule = params, optimizers, schedule
        self._peaks = [(group, group["lr"]) for each in optimizers for group in each.param_groups]
        self._count = 0

    def step(self, loss: Callable[[], Tensor]) -> None:
        """Take one step on the batch that `loss` evaluates."""
        if self._schedule is not None:
            for group, peak in self._peaks:
                group["lr"] = peak * self._schedule(self._count)
        self._count += 1
        for param in self.params:
            param.grad = None
        loss().backward()
        if self.clip is not None:
            nn.utils.clip_grad_norm_(self.params, self.clip, foreach=True)
        self._update()

    def _update(self) -> None:
        for optimizer in self.optimizers:
            optimizer.step()

    def average(self) -> list[Tensor] | None:
        """Return the averaged parameters, or None if the model holds the answer."""
        return None


class _ScheduleFree(Stepper):
    def __init__(self, params: Sequence[Tensor], optimizer: Any) -> None:
        super().__init__(params, optimizer)
        optimizer.train()

    def average(self) -> list[Tensor]:
        self.optimizers[0].eval()
        average = [param.detach().clone() for param in self.params]
        self.optimizers[0].train()
        return average


class _Averaged(Stepper):
    def __init__(self, params: Sequence[Tensor], optimizer: Any) -> None:
        super().__init__(params, optimizer)
        self._averager = PolynomialDecayAverager(nn.ParameterList(params), peers.AVERAGING)

    def _update(self) -> None:
        super()._update()
        self._averager.step()

    def average(self) -> list[Tensor]:
        return list(self._averager.averaged_model)


def _emulates_bfloat16(param: Tensor) -> bool:
    instructions = "avx512_bf16", "amx_bf16", "bf16"
    return param.is_cpu and not any(map(torch.cpu.get_capabilities().get, instructions))


class _Muon(Stepper):
    """torch.optim.Muon takes only matrices, so it gets each kernel as a view of outputs by rest."""

    def __init__(
        self, model: Model, schedule: Schedule, rate: float, adam_rate: float, scaling: str | None
    ) -> None:
        params = trained(model)
        hidden = [param for param in trained(model.body) if param.ndim >= 2]
        self._views = {param: param.detach().view(len(param), -1) for param in hidden}
        optimizers: list[Any] = [torch.optim.Muon(self._views.values(), rate, adjust_lr_fn=scaling)]
        if rest := [param for param in params if param not in self._views]:
            optimizers.append(_adamw(rest, adam_rate))
        super().__init__(params, *optimizers, schedule=schedule)
        # It iterates in bfloat16, with no option. Where that is emulated, float32 is far faster.
        in_float32 = mock.patch.object(torch, "bfloat16", torch.float32)
        self._precision = in_float32 if _emulates_bfloat16(params[0]) else nullcontext()

    def _update(self) -> None:
        for param, view in self._views.items():
            view.grad = param.grad.reshape(view.shape)
        with self._precision:
            super()._update()


def _cosine(warm_up: int, steps: int, step: int) -> float:
    if step < warm_up:
        return (step + 1) / warm_up
    return 0.5 * (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up)))


def _decaying_matrices(params: Sequence[Tensor]) -> list[dict[str, Any]]:
    groups = [
        {"params": [p for p in params if p.ndim >= 2], "weight_decay": peers.WEIGHT_DECAY},
        {"params": [p for p in params if p.ndim < 2], "weight_decay": 0.0},
    ]
    return [group for group in groups if group["params"]]


def _adamw(params: Sequence[Tensor], rate: float) -> torch.optim.AdamW:
    return torch.optim.AdamW(_decaying_matrices(params), rate, peers.BETAS, fused=True)


def _stepper(peer: Peer, model: Model, steps: int) -> Stepper:
    params, schedule = trained(model), partial(_cosine, peers.warm_up(steps), steps)
    match peer:
        case Peer(peers.ADAMW, float(rate)):
            return Stepper(params, _adamw(params, rate), schedule=schedule)
        case Peer(peers.MUON, float(rate)):
            return _Muon(model, schedule, rate, rate, "match_rms_adamw")
        case Peer(peers.SOAP, float(rate)):
            soap = SOAP(_decaying_matrices(params), rate, max_precondition_dim=_WIDEST_ROTATION)
            return Stepper(params, soap, schedule=schedule)
        case Peer(peers.TORCH_MUON):
            return _Muon(model, schedule, peers.TORCH_MUON_RATE, peers.ADAM_RATE, None)
        case Peer(peers.AUTHORS_MUON):
            return _Muon(model, schedule, *peers.AUTHORS_MUON_RATES, None)
        case Peer(peers.SCHEDULE_FREE):
            optimizer = AdamWScheduleFree(
                params,
                peers.SCHEDULE_FREE_RATE,
                peers.SCHEDULE_FREE_BETAS,
                weight_decay=peers.SCHEDULE_FREE_DECAY,
                warmup_steps=peers.warm_up(steps, peers.SCHEDULE_FREE_WARM_UP),
            )
            return _ScheduleFree(params, optimizer)
        case Peer(peers.PRODIGY):
            return Stepper(params, Prodigy(params), schedule=partial(_cosine, 0, steps))
        case Peer(peers.AVERAGED_PRODIGY):
            return _Averaged(params, Prodigy(params))
        case Peer(peers.ADAM):
            return Stepper(params, torch.optim.Adam(params, peers.ADAM_RATE, fused=True))
        case Peer(peers.PRODIGY_SCHEDULE_FREE):
            return _ScheduleFree(params, ProdigyPlusScheduleFree(params, split_groups=False))
        case Peer(peers.MECHANIC):
            mechanic = mechanize(torch.optim.Adam)(params, 1.0, fused=True)
            return Stepper(params, mechanic, schedule=schedule)
        case Peer(peers.DOG):
            batch_norm = any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
            return _Averaged(params, DoG(params, reps_rel=1e-4 if batch_norm else 1e-6))
    raise ValueError(f"No peer {peer}; choose from peers.untuned, or peers.swept with a rate.")


def build(peer: Peer, model: Model, task: Task) -> Stepper:
    """Return `peer`, ready for a run of `task` on `model`."""
    stepper = _stepper(peer, model, task.steps)
    stepper.clip = task.clip
    return stepper
