"""The core's arithmetic on tensors, writing its results over the old ones."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import array_api_compat.torch as xp
import torch
from torch import Tensor

from asdm2core import Backend, Info, State
from asdm2core._schedule import Plan

from .._tuples import flattened, key_of
from ._cuda_graphs import Graphed, Recorder
from ._engine import Engine
from ._overwriting import Storage
from ._precision import full_precision
from ._programs import Compiler, Program
from ._tree import filled
from ._weights import Weights

# A CUDA graph keeps its temporaries for good, and larger models do not wait for launches anyway.
LARGEST_GRAPHED = 2**24
# On a CPU, an uncompiled step on more parameters than this spends seconds on its temporaries.
LARGEST_UNCOMPILED = 2**23

_STORAGE = Storage(lambda x: isinstance(x, Tensor), Tensor.clone, Tensor.copy_)


@dataclass(frozen=True, kw_only=True)
class _Backend(Backend):
    device: torch.device

    def quiet(self) -> AbstractContextManager[Any]:
        """The core does all its arithmetic in this context, and no evaluation of the closure."""
        return full_precision(self.device)


class TorchEngine(Engine):
    """Runs on any device. With a `compiler` it fuses each kind of step when it first meets it."""

    def __init__(self, weights: Weights, compiler: Compiler | None) -> None:
        super().__init__(compiler)
        self._device = weights.device
        hooks = ("sum_across", "max_across", "whole", "share") if weights.shards else ()
        self.backend = _Backend(
            xp=xp,
            layout=weights.layout,
            compile=self.compile_hook(),
            device=weights.device,
            **{name: getattr(weights.shards, name) for name in hooks},
        )
        graphs = weights.device.type == "cuda" and weights.size <= LARGEST_GRAPHED
        self._recorder = Recorder(weights.device) if graphs and not weights.shards else None
        self._programs: dict[Any, tuple[Program, list[Any]]] = {}

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        moves = function.__name__ == "advance"
        if moves:
            args = (self.average, *args)
        elif self.compiler is None:
            return function(*args)
        tensors = [x for x in flattened(args, []) if isinstance(x, Tensor)]
        key = key_of(function, args, Tensor)
        if (known := self._programs.get(key)) is None:
            known = self._programs[key] = self._program(function, args, tensors, moves)
        program, form = known
        outputs = program(*tensors)
        if not moves:
            return filled(form[0], iter(outputs))

        def again(state: State) -> tuple[State, Info]:
            with full_precision(self._device):
                return state, Info(*program(*tensors))

        self.again = again
        return args[1], args[2], Info(*outputs)

    def _program(
        self, function: Callable[..., Any], args: Any, tensors: list[Tensor], moves: bool
    ) -> tuple[Program, list[Any]]:
        """A function from tensors to tensors, and a place where it notes its result's form."""
        hollow, form = filled(args, None), [None]

        def plain(*inputs: Tensor) -> list[Tensor]:
            arguments = filled(hollow, iter(inputs))
            result = (
                _STORAGE.overwriting(function, *arguments)[2] if moves else function(*arguments)
            )
            form[0] = filled(result, None)
            return [x for x in flattened((result,), []) if isinstance(x, Tensor)]

        program: Program = plain
        if self.compiler and not (moves and self._stays_eager(args)):
            program = self.compiler(program, tensors)
        if moves and self._recorder:
            program = Graphed(program, self._recorder)
        return program, form

    def _stays_eager(self, args: Any) -> bool:
        """The first step comes once. New inverse roots are rare, and slow to compile."""
        plan = next(x for x in args if isinstance(x, Plan))
        affordable = self._device.type != "cpu" or self.backend.size() <= LARGEST_UNCOMPILED
        return bool(plan.first or (plan.refresh and affordable))
