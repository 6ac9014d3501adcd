"""Launching all the kernels of a step's arithmetic as one CUDA graph."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from ._programs import Program


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing the graphs of a discarded optimizer during a capture would invalidate it."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Recorder:
    """Captures graphs that share their memory, so each replay overwrites the outputs of all."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._graphs: list[torch.cuda.CUDAGraph] = []  # the pool dies with its last graph

    def capture(
        self, program: Program, inputs: Sequence[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, Sequence[Tensor]]:
        """Unlike `torch.cuda.graph`, this neither waits for the device nor empties its cache."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream), _no_collection():
            # cuBLAS must not set itself up on a stream that is being captured.
            torch.cuda.current_blas_handle()
            # A data loader's thread may pin memory meanwhile, which the default mode forbids.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                outputs = program(*inputs)
            finally:
                graph.capture_end()
        self._graphs.append(graph)
        return graph, outputs


class Graphed:
    """A program that runs as it is once, which warms it up, and from then on as a graph.

    A graph reads and writes fixed addresses. The arguments must therefore be the same tensors in
    each call, except for scalars that are only read: those are copied to where it expects them.
    """

    def __init__(self, program: Program, recorder: Recorder) -> None:
        self._program, self._recorder = program, recorder
        self._inputs: list[Tensor] = []
        self._outputs: Sequence[Tensor] = ()
        self._copied: list[int] = []
        self._graph: torch.cuda.CUDAGraph | None = None
        self._possible = True

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        if not (self._possible and self._inputs):
            self._inputs = list(tensors) if self._possible else []
            return self._program(*tensors)
        new = [i for i, x in enumerate(self._inputs) if x is not tensors[i]]
        if any(tensors[i].dim() for i in new) or (self._graph and new != self._copied):
            self._possible = False
            return self(*tensors)
        with torch.cuda.device(self._recorder.device):
            if self._graph is None:
                self._copied = new
                for i in new:
                    self._inputs[i] = torch.empty_like(tensors[i])
                self._graph, self._outputs = self._recorder.capture(self._program, self._inputs)
            if new:
                torch._foreach_copy_([self._inputs[i] for i in new], [tensors[i] for i in new])
            self._graph.replay()
        return self._outputs
