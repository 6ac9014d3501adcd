"""Calling the user's closure, once or several times, as if each call were the first."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ._modules import Modules
from ._precision import no_autocast
from ._refusals import loss_scaling, not_a_loss

Closure = Callable[[], Any]


def evaluate(closure: Closure, params: list[Tensor]) -> Any:
    """Leave the gradient in `.grad`, whether or not the closure calls `backward`."""
    for param in params:
        param.grad = None
    with torch.enable_grad():
        loss = closure()
        for param in params:
            if param.grad is not None:
                return loss
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise not_a_loss(loss)
        with no_autocast(loss.device):
            loss.backward()
    return loss


class Draws:
    """The state of the global random generators: PyTorch's, Python's and NumPy's."""

    def __init__(self, devices: set[torch.device]) -> None:
        self._cpu, self._python = torch.get_rng_state(), random.getstate()
        self._devices = {
            x: torch.get_device_module(x).get_rng_state(x) for x in devices if x.type != "cpu"
        }
        numpy = sys.modules.get("numpy.random")
        self._numpy = numpy and numpy.get_state(legacy=False)

    def restore(self) -> None:
        torch.set_rng_state(self._cpu)
        random.setstate(self._python)
        for device, state in self._devices.items():
            torch.get_device_module(device).set_rng_state(state, device)
        if self._numpy:
            sys.modules["numpy.random"].set_state(self._numpy)


class Replay:
    """Further calls of the closure in one step. Make it before the first call."""

    def __init__(self, closure: Closure, params: list[Tensor], modules: Modules) -> None:
        self._closure, self._params, self._modules = closure, params, modules
        self._devices = {p.device for p in params}
        self._draws = Draws(self._devices)

    def __call__(self) -> Any:
        """Evaluate at the weights that the model now holds, with the first call's draws."""
        self._draws.restore()
        self._modules.before.restore()
        self._modules.weights_changed()
        try:
            return evaluate(self._closure, self._params)
        except RuntimeError as error:
            if "unscale_()" in str(error):
                raise loss_scaling() from error
            raise

    @contextmanager
    def unseen(self) -> Iterator[None]:
        """On leaving, generators, buffers and every `.grad` are as the first call left them."""
        params = [*self._params, *self._modules.other_parameters]
        draws, grads = Draws(self._devices), [p.grad for p in params]
        for param in params:
            param.grad = None
        self._modules.after.take()
        try:
            yield
        finally:
            self._modules.after.restore()
            draws.restore()
            for param, grad in zip(params, grads, strict=True):
                param.grad = grad
