"""Exact Hessian-vector products from a closure, for the paper's presets.

The closure runs again with its `backward` replaced by that of g·v, so that `.grad` receives H v.
Micro-batches then add up, and DistributedDataParallel averages, just as they do for gradients.
"""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from ._modules import graph_of

# PyTorch's own custom functions that pass gradients through unchanged.
_TRANSPARENT = ("_DDPSinkBackward", "BackwardHookFunctionBackward")


class NotExact(Exception):
    """Autograd cannot give the derivative of this closure's gradient; differences can."""


class Products(TorchFunctionMode):
    """The products of one step.

    Args:
        replay: Calls the closure again, at θ.
        params: Where the products go, as `.grad`.
        loss: What the first call returned, if the replay is to be compared with it.
    """

    def __init__(self, replay: Callable[[], Any], params: list[Tensor], loss: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._replay, self._params, self._loss = replay, params, loss
        self._v: list[Tensor] = []
        self._backwards = 0
        self._graph: tuple[Tensor | None, ...] | None = None
        self._left: list[tuple[Tensor | None, int, Tensor | None]] = []

    def multiply(self, v: list[Tensor]) -> None:
        """Leave H v in `.grad`, or raise `NotExact`."""
        self._v = [x.to(p.device) for x, p in zip(v, self._params, strict=True)]
        try:
            with _twice_differentiable():
                if self._graph is None:
                    self._call_closure()
                    return
                for param in self._params:
                    param.grad = None
                self._second_backward(self._graph, [])
        # The closure has just run as it is, so what fails now is the second derivative.
        except (RuntimeError, NotImplementedError) as error:
            raise NotExact(str(error).partition("\n")[0]) from error

    def _call_closure(self) -> None:
        self._backwards = 0
        with self:
            loss = self._replay()
        if not self._backwards:
            raise NotExact("the closure sets gradients without calling backward")
        for param, (grad, version, value) in zip(self._params, self._left, strict=True):
            if param.grad is not grad or (grad is not None and _edited(grad, version, value)):
                raise NotExact("the closure changes the gradients after backward")
        if isinstance(self._loss, Tensor) and _differ(self._loss, loss):
            raise NotExact("kernels with a second derivative draw other random numbers")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.backward:
            return self._backward([args[0]], kwargs.get("gradient"), kwargs)
        if func is torch.autograd.backward:
            return self._backward(list(args[0]), kwargs.get("grad_tensors"), kwargs)
        result = func(*args, **kwargs)
        # Another forward pass has begun, and only one graph may be alive.
        if self._graph is not None and getattr(result, "grad_fn", None) is not None:
            self._graph = None
        return result

    def _backward(self, losses: list[Tensor], seeds: Any, options: dict[str, Any]) -> None:
        if options.get("inputs") is not None or options.get("retain_graph"):
            raise NotExact("the closure calls backward with inputs or retain_graph")
        if any(loss.numel() != 1 for loss in losses):
            raise NotExact("the closure calls backward on a tensor that is not a loss")
        # A custom backward may leave the graph unseen, and the product is then silently wrong.
        for node in (node for loss in losses for node in graph_of(loss)):
            if isinstance(node, BackwardCFunction) and type(node).__name__ not in _TRANSPARENT:
                raise NotExact(f"{type(node).__name__} is a custom function")
        with torch.autocast(losses[0].device.type, enabled=False):
            g = torch.autograd.grad(
                losses, self._params, seeds, create_graph=True, allow_unused=True
            )
        self._backwards += 1
        # DistributedDataParallel reduces once for each forward pass.
        reusable = self._backwards == 1 and not _in_process_group()
        self._graph = g if reusable else None
        self._second_backward(g, losses)
        self._left = [
            (x, 0, None) if x is None else (x, x._version, self._copy(x))
            for x in (p.grad for p in self._params)
        ]

    def _copy(self, grad: Tensor) -> Tensor | None:
        """An edit through `.data` shows only by value. Reading that waits for the device."""
        return None if self._loss is None else grad.to_dense().clone()

    def _second_backward(self, g: tuple[Tensor | None, ...], losses: list[Tensor]) -> None:
        pairs = [
            (x, v) for x, v in zip(g, self._v, strict=True) if x is not None and x.requires_grad
        ]
        # The losses weigh nothing. They make every parameter's hook fire, as DDP expects.
        pairs += [(loss, torch.zeros_like(loss)) for loss in losses]
        if pairs:
            outputs, seeds = zip(*pairs, strict=True)
            with torch.autocast(outputs[0].device.type, enabled=False):
                torch.autograd.backward(outputs, seeds, retain_graph=self._graph is not None)


def _in_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _edited(grad: Tensor, version: int, value: Tensor | None) -> bool:
    if grad._version != version:
        return True
    return value is not None and not torch.allclose(grad.to_dense(), value, 0, 0, equal_nan=True)


def _differ(first: Tensor, again: Tensor) -> bool:
    rounding = 1e-2 if first.dtype.itemsize < 4 or not first.is_cpu else 1e-4
    return bool(((first - again).abs() > rounding * first.abs()).any())


def _twice_differentiable() -> ExitStack:
    """Fused attention, fused RNNs and compiled graphs have no second derivative."""
    stack = ExitStack()
    stack.enter_context(sdpa_kernel(SDPBackend.MATH))
    stack.enter_context(torch.compiler.set_stance("force_eager"))
    stack.enter_context(warnings.catch_warnings())
    return stack
