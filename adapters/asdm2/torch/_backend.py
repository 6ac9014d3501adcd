"""The hooks through which the core runs on PyTorch's kernels, in place."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import array_api_compat.torch as compat
import torch
from torch import Tensor

from asdm2core import Backend
from asdm2core._backend import cond_on_host, filled
from asdm2core._compat import Layout

from ._precision import full_precision
from ._shards import Shards


class _Namespace:
    """array-api-compat's, without the wrappers that the core can spare, which cost microseconds."""


_xp = _Namespace()
vars(_xp).update({name: getattr(compat, name) for name in dir(compat) if name[0] != "_"})
vars(_xp).update({x: getattr(torch, x) for x in ("where", "sum", "matmul", "maximum", "minimum")})


@dataclass(frozen=True, kw_only=True)
class _Backend(Backend):
    device: torch.device

    def quiet(self) -> AbstractContextManager[Any]:
        """The core does all its arithmetic in this context, and no evaluation of the closure."""
        return full_precision(self.device)


def backend_for(
    layout: Layout,
    device: torch.device,
    *,
    preset: bool = False,
    shards: Shards | None = None,
    compiler: Callable[[Any], Any] | None = None,
) -> Backend:
    """For flat leaves, which each step overwrites."""
    hooks: dict[str, Any] = {"compile": compiler} if compiler else {}
    if shards:
        hooks |= {
            x: getattr(shards, x) for x in ("sum_across", "max_across", "whole", "share", "part")
        }
    if not preset:  # a preset compiles its packed leaves too
        hooks |= {"repeat": _repeat, "sum_each": _sum_each}
    if device.type == "cpu" and not compiler:
        hooks |= {
            "chunk": 2**16 * torch.get_num_threads(),
            "inner": torch.dot,
            "cond": cond_on_host,
        }
    return _Backend(
        xp=_xp,
        layout=layout,
        device=device,
        in_place=True,
        constant=lambda _, numbers, on: _constant(numbers, on["dtype"], on["device"]),
        add_product=_add_product,
        nonzero=_nonzero,
        finite=_finite,
        **hooks,
    )


def _add_product(total: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return total.addcmul_(a, b)


def _nonzero(_: Any, x: Tensor) -> Tensor:
    """On a CPU, bools are several times as slow to make and to use."""
    if torch.compiler.is_compiling():
        return (x != 0).to(x.dtype)
    return torch.ne(x, 0, out=torch.empty_like(x))


def _finite(_: Any, x: Tensor) -> Tensor:
    return x.nan_to_num(0.0, 0.0, 0.0)


@lru_cache(maxsize=256)
def _constant(numbers: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    constant: Tensor = filled(_xp, numbers, {"dtype": dtype, "device": device})
    return constant


def _repeat(_: Any, values: Tensor, sizes: tuple[int, ...]) -> Tensor:
    lengths = _constant(sizes, torch.int32, values.device)
    return values.repeat_interleave(lengths, output_size=sum(sizes))


def _sum_each(_: Any, leaf: Tensor, sizes: tuple[int, ...]) -> Tensor:
    lengths = _constant(sizes, torch.int32, leaf.device)
    return torch.segment_reduce(leaf, "sum", lengths=lengths, unsafe=True)
