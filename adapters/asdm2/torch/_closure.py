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
from ._refusals import explain_stale_graph, loss_scaling, not_a_loss

Closure = Callable[[], Any]


def evaluate(closure: Closure, params: list[Tensor]) -> Any:
    """Fill `.grad`, which must be None, whether or not the closure calls `backward`."""
    with torch.enable_grad():
        loss = closure()
        for param in params:
            if param.grad is not None:
                return loss
        return _backward(loss)


def evaluate_more(closure: Closure, params: list[Tensor]) -> Any:
    """Add to `.grad`. FSDP2 may be holding gradients back, so adding nothing is no error."""
    before = [(x, 0 if x is None else x._version) for x in (param.grad for param in params)]
    with torch.enable_grad():
        loss = closure()
        for param, (grad, version) in zip(params, before, strict=True):
            if param.grad is not None and (param.grad is not grad or grad._version != version):
                return loss
        return _backward(loss) if getattr(loss, "requires_grad", False) else loss


def _backward(loss: Any) -> Tensor:
    if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
        raise not_a_loss(loss)
    try:
        with no_autocast(loss.device):
            loss.backward()
    except RuntimeError as error:
        explain_stale_graph(error)
        raise
    return loss


class Draws:
    """The state of the global random generators: PyTorch's, Python's and NumPy's."""

    def __init__(self, params: list[Tensor]) -> None:
        self._cpu, self._python = torch.get_rng_state(), random.getstate()
        # DataParallel also draws on devices that hold none of our parameters.
        kinds = map(torch.get_device_module, {p.device.type for p in params} - {"cpu"})
        self._devices = [
            (kind, i, kind.get_rng_state(i)) for kind in kinds for i in range(kind.device_count())
        ]
        numpy: Any = sys.modules.get("numpy.random")
        self._numpy = numpy and numpy.get_state(legacy=False)
        if self._numpy and self._numpy["bit_generator"] == "MT19937":
            # NumPy takes a list back twenty times faster than its own array.
            self._numpy["state"]["key"] = self._numpy["state"]["key"].tolist()

    def restore(self) -> None:
        torch.set_rng_state(self._cpu)
        random.setstate(self._python)
        for kind, i, state in self._devices:
            kind.set_rng_state(state, i)
        if self._numpy:
            sys.modules["numpy.random"].set_state(self._numpy)


class Replay:
    """Evaluates a step's batch again, at the weights that the model then holds."""

    def __init__(self, params: list[Tensor], modules: Modules) -> None:
        self._params, self._modules = params, modules
        self.parts: list[tuple[Closure, Draws]] = []

    def add(self, closure: Closure) -> None:
        """Note a part of the batch, just before it is first evaluated."""
        self.parts.append((closure, Draws(self._params)))

    def __call__(self) -> Any:
        """Leave the gradient in `.grad`, and return what the last part returned."""
        self._modules.before.restore()
        self._modules.weights_changed()
        for param in self._params:
            param.grad = None
        loss = None
        for closure, draws in self.parts:
            draws.restore()
            try:
                loss = closure()
            except RuntimeError as error:
                if "unscale_()" in str(error):
                    raise loss_scaling() from error
                raise
        return loss

    @contextmanager
    def unseen(self) -> Iterator[None]:
        """On leaving, generators, buffers and every `.grad` are as the first call left them."""
        params = [*self._params, *self._modules.other_parameters]
        draws, grads = Draws(self._params), [p.grad for p in params]
        self._modules.after.take()
        for param in params:
            param.grad = None
        try:
            yield
        finally:
            self._modules.after.restore()
            draws.restore()
            for param, grad in zip(params, grads, strict=True):
                param.grad = grad
