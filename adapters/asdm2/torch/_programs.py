"""Making a function of tensors fast: Inductor fuses it, and a CUDA graph launches it as one."""

import logging
import operator
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Program = Callable[..., Sequence[Tensor]]

log = logging.getLogger("asdm2")

_OPTIONS = {
    # Inductor would otherwise drop a cast down and up again, which is how the core finds what
    # rounding has taken from bfloat16 weights.
    "emulate_precision_casts": True,
    # The packing is fixed for a program's life.
    "size_asserts": False,
    # Padding is chosen by timing, and a resumed run must round as the first one did.
    "shape_padding": False,
}


class Compiler:
    """Compiles programs, or hands them back as they are where no compiler works."""

    def __init__(self, insist: bool) -> None:
        self.seconds, self.works, self._insist = 0.0, True, insist

    def __call__(self, program: Program, tensors: list[Tensor]) -> Program:
        if not self.works:
            return program
        start = time.perf_counter()
        try:
            return _compiled(program, tensors)
        # Nothing has run yet, and a missing toolchain shows as errors of many types.
        except Exception as error:
            self.works = False
            message = f"ASDM2 could not compile its arithmetic, and goes on more slowly: {error}"
            if self._insist:
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            log.info(message)
            return program
        finally:
            self.seconds += time.perf_counter() - start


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
        result: Program = _inductor.compile(graph, examples, _OPTIONS)
    return result


class Graphed:
    """Replays a program as one CUDA graph, once it is called twice with the very same tensors.

    Each replay overwrites the outputs of the one before.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self._inputs: Sequence[Tensor] = ()
        self._outputs: Sequence[Tensor] = ()
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        if not (self._inputs and all(map(operator.is_, tensors, self._inputs))):
            self._inputs, self._graph = tensors, None
            return self._program(*tensors)
        with torch.cuda.device(tensors[0].device):
            if self._graph is None:
                self._capture()
            assert self._graph is not None
            self._graph.replay()
        return self._outputs

    def _capture(self) -> None:
        """Unlike `torch.cuda.graph`, this neither waits for the device nor empties its cache."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            # cuBLAS must not set itself up on a stream that is being captured.
            torch.cuda.current_blas_handle()
            # A data loader's thread may pin memory meanwhile, which the default mode forbids.
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._outputs = self._program(*self._inputs)
            finally:
                graph.capture_end()
        self._graph = graph
