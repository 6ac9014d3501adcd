"""Exact Hessian-vector products from a closure, for the paper's presets.

The closure runs again with its `backward` replaced by one that puts H v into `.grad`.
Micro-batches then add up, and DistributedDataParallel averages, just as they do for gradients.
"""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from .._precision import no_autocast
from ._modules import graph_of, in_process_group

_Gradient = Sequence[Tensor | None]
_DETACHING = (Tensor.detach, torch.detach, vars(torch._C.TensorBase)["data"].__get__)


class NotExact(Exception):
    """Autograd cannot give the derivative of this closure's gradient; differences can."""


class Products(TorchFunctionMode):
    """The products of one step.

    Args:
        replay: Calls the closure again, at θ.
        params: Where the products go, as `.grad`.
        loss: What a plain replay returned, if there has been one.
        audit: Whether to make the checks that wait for the device.
    """

    def __init__(
        self, replay: Callable[[], Any], params: list[Tensor], loss: Any, audit: bool
    ) -> None:
        super().__init__()
        self._replay, self._params, self._loss = replay, params, loss
        self._audit = audit
        self._v: list[Tensor] = []
        self._detached: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        self._backwards = 0
        self._graph: _Gradient | None = None
        self._left: list[tuple[Tensor | None, int, Tensor | None]] = []

    def multiply(self, v: list[Tensor]) -> None:
        """Leave H v in `.grad`, or raise `NotExact`. The weights must not change between calls."""
        pairs = zip(v, self._params, strict=True)
        self._v = [
            (torch.view_as_complex(x.clone()) if p.is_complex() else x).to(p.device)
            for x, p in pairs
        ]
        # Fused attention and compiled graphs have no second derivative.
        with sdpa_kernel(SDPBackend.MATH), torch.compiler.set_stance("force_eager"):
            if self._graph is None:
                self._call_closure()
                return
            for param, product in zip(self._params, self._times_v(self._graph), strict=True):
                param.grad = product

    def _call_closure(self) -> None:
        if any(param._backward_hooks for param in self._params):
            raise NotExact("a parameter has a hook on its gradient")
        self._backwards = 0
        with self:
            loss = self._replay()
        if not self._backwards:
            raise NotExact("the closure sets gradients without calling backward")
        for param, (grad, version, value) in zip(self._params, self._left, strict=True):
            if param.grad is not grad or (grad is not None and _edited(grad, version, value)):
                raise NotExact("the closure changes the gradients after backward")
        if isinstance(self._loss, Tensor) and _differ(self._loss, loss):
            raise NotExact("the kernels that have a second derivative give another loss")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.backward:
            return self._backward([args[0]], kwargs.get("gradient"), kwargs)
        if func is torch.autograd.backward:
            return self._backward(list(args[0]), kwargs.get("grad_tensors"), kwargs)
        if func is Tensor.register_hook:
            raise NotExact("a tensor has a hook on its gradient")
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and result.is_floating_point():
            self._follow(func, args, result)
            if result.grad_fn is not None:
                self._graph = None  # another forward pass has begun, and one graph is enough
        return result

    def _follow(self, func: Any, args: Any, result: Tensor) -> None:
        """Autograd takes a detached value for a constant, though it moves with the weights."""
        inputs = [y for x in args for y in (x if isinstance(x, list | tuple) else (x,))]
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        if any(id(x) in self._detached and not x.requires_grad for x in tensors):
            if result.requires_grad:
                raise NotExact("the loss depends on the weights through a detached tensor")
            self._detached[id(result)] = result
        elif (func in _DETACHING or not torch.is_grad_enabled()) and any(
            x.requires_grad for x in tensors
        ):
            self._detached[id(result)] = result

    def _backward(self, losses: list[Tensor], seeds: Any, options: dict[str, Any]) -> None:
        if options.get("inputs") is not None or options.get("retain_graph"):
            raise NotExact("the closure calls backward with inputs or retain_graph")
        if any(loss.numel() != 1 for loss in losses):
            raise NotExact("the closure calls backward on a tensor that is not a loss")
        nodes = [node for loss in losses for node in graph_of(loss)]
        for node in nodes:
            # A custom backward may leave the graph unseen, and the product is then silently wrong.
            if isinstance(node, BackwardCFunction) and type(node).__name__ != "_DDPSinkBackward":
                raise NotExact(f"{type(node).__name__} is a custom function")
        g = self._derivative(losses, seeds, create_graph=True)
        self._backwards += 1
        # DistributedDataParallel reduces once for each forward pass, so there none can be saved.
        self._graph = g if self._backwards == 1 and not in_process_group() else None
        products = dict(zip(self._params, self._times_v(g), strict=True))
        # It also waits for the hook of each parameter that the loss has reached.
        reached = list(dict.fromkeys(x.variable for x in nodes if hasattr(x, "variable")))
        torch.autograd.backward(
            reached, [torch.zeros_like(p) if (x := products.get(p)) is None else x for p in reached]
        )
        # An edit through `.data` shows only by value.
        audit = self._audit
        self._left = [
            (x, 0, None) if x is None else (x, x._version, x.to_dense().clone() if audit else None)
            for x in (param.grad for param in self._params)
        ]

    def _times_v(self, g: _Gradient) -> _Gradient:
        pairs = [
            (x, v) for x, v in zip(g, self._v, strict=True) if x is not None and x.requires_grad
        ]
        if not pairs:  # built-in operations alone, so the loss really is linear
            return [None] * len(self._params)
        outputs, seeds = zip(*pairs, strict=True)
        return self._derivative(outputs, seeds, retain_graph=self._graph is not None)

    def _derivative(self, outputs: Sequence[Tensor], seeds: Any, **options: Any) -> _Gradient:
        try:
            with no_autocast(outputs[0].device):
                return torch.autograd.grad(
                    outputs, self._params, seeds, allow_unused=True, **options
                )
        # The closure has just run as it is, so what fails here is the second derivative.
        except RuntimeError as error:
            raise NotExact(str(error).partition("\n")[0]) from error


def _edited(grad: Tensor, version: int, value: Tensor | None) -> bool:
    if grad._version != version:
        return True
    return value is not None and not torch.allclose(grad.to_dense(), value, 0, 0, equal_nan=True)


def _differ(first: Tensor, again: Tensor) -> bool:
    rounding = 1e-4 if first.is_cpu and first.dtype.itemsize >= 4 else 1e-2
    return bool(((first - again).abs() > rounding * first.abs()).any())
