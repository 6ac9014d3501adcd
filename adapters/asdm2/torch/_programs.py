"""Fusing a function of tensors with Inductor."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from . import _memory

Program = Callable[..., Sequence[Tensor]]

log = logging.getLogger("asdm2")

_OPTIONS = {
    # The packing is fixed for a program's life.
    "size_asserts": False,
    # Padding and reductions are otherwise chosen by timing, and a resumed run must round alike.
    "shape_padding": False,
    "deterministic": True,
}


class Stopwatch:
    """Adds up the time spent in `with` blocks."""

    def __init__(self) -> None:
        self.seconds = self._start = 0.0

    def __enter__(self) -> None:
        self._start = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter() - self._start


class Compiler:
    """Compiles programs, or hands them back as they are where no compiler works."""

    def __init__(self, insist: bool, stopwatch: Stopwatch) -> None:
        self.works, self._insist, self._stopwatch = True, insist, stopwatch

    def __call__(self, program: Program, tensors: list[Tensor]) -> Program:
        if not self.works:
            return program
        try:
            with self._stopwatch:
                return _compiled(program, tensors)
        # Nothing has run yet, and a missing toolchain shows as errors of many types.
        except Exception as error:
            self.works = False
            message = f"ASDM2 could not compile its arithmetic, and goes on more slowly: {error}"
            if self._insist:
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            log.info(message)
            return program


def _compiled(program: Program, tensors: list[Tensor]) -> Program:
    """What `torch.compile` does, without its guards, which cost more than a small model's step.

    Its limit on recompilation would also be shared by all the optimizers of a process.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about PyTorch's own internals, and advice to use TF32
        from torch import _inductor
        from torch.fx.experimental.proxy_tensor import make_fx

        # Stand-ins, because two arguments that are one tensor now may be two in the next call.
        with torch._subclasses.FakeTensorMode():
            examples: list[Any] = [
                torch.empty(x.shape, dtype=x.dtype, device=x.device) for x in tensors
            ]
            graph = make_fx(program, tracing_mode="fake")(*examples)
        _keep_rounding(graph)
        if tensors[0].is_cpu:
            _keep_loops_simple(graph)
        graph.recompile()
        options = {k: v for k, v in _OPTIONS.items() if k in _inductor.list_options()}
        large = any(x.is_cpu and x.nbytes >= _memory.LARGE for x in tensors)
        with _own_allocations() if large else nullcontext():
            result: Program = _inductor.compile(graph, examples, options)
    return result


@contextmanager
def _own_allocations() -> Iterator[None]:
    """The programs that Inductor loads meanwhile get their temporaries and results from us."""
    from torch._inductor.codecache import PyCodeCache

    loaded = getattr(PyCodeCache, "modules", [])
    before = len(loaded)
    yield
    for module in loaded[before:]:
        vars(module)["empty_strided_cpu"] = _memory.empty_strided


def _keep_rounding(module: torch.fx.GraphModule) -> None:
    """Inductor drops a cast down and up again, which is how the core finds what rounding took.

    It cannot see through a cast whose bits have gone through an integer operation.
    """
    graph, aten = module.graph, torch.ops.aten
    for node in list(graph.nodes):
        dtype = node.kwargs.get("dtype")
        if node.target is aten._to_copy.default and dtype in (torch.bfloat16, torch.float16):
            users = list(node.users)
            with graph.inserting_before(node.next):
                bits = graph.call_function(aten.view.dtype, (node, torch.int16))
                bits = graph.call_function(aten.bitwise_or.Scalar, (bits, 0))
                rounded = graph.call_function(aten.view.dtype, (bits, dtype))
            for user in users:
                user.replace_input_with(node, rounded)


def _keep_loops_simple(module: torch.fx.GraphModule) -> None:
    """Store what Inductor's C++ would work out inside a loop, at several times the cost.

    It computes a coefficient anew for every entry, and stops vectorizing a loop that reads a
    transpose with odd rows. A strided view has to be stored, before the loop.
    """
    graph, aten = module.graph, torch.ops.aten
    for node in list(graph.nodes):
        value = node.meta.get("val")
        if node.op != "call_function" or not isinstance(value, Tensor):
            continue
        loops = [user for user in node.users if getattr(user.meta.get("val"), "ndim", 0)]
        if loops and (
            not value.ndim or (node.target is aten.clone.default and value.shape[-1] % 16)
        ):
            with graph.inserting_after(node):
                view = node, tuple(value.shape), value.stride()
                stored = graph.call_function(aten.as_strided.default, view)
            stored.meta = dict(node.meta)
            for user in loops:
                user.replace_input_with(node, stored)
