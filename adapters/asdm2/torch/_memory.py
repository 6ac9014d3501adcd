"""Room for large tensors on a CPU, where it costs least to fill and to stream.

Linux maps a large block anew each time. PyTorch then takes a fault for each 4 kB, which costs five
times as much as copying the block, whereas NumPy asks for huge pages. Such blocks also all start at
one place in a page, so that a loop over a dozen of them keeps evicting them from the cache.
"""

import itertools
import math
import sys
from collections.abc import Sequence

import torch
from torch import Tensor

LARGE = 2**22  # bytes
_LINE, _PAGE = 64, 4096
_offsets = itertools.cycle([5 * i * _LINE % _PAGE for i in range(_PAGE // _LINE)])


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Like `torch.empty`, and aligned alike, so that products round alike."""
    size, numpy = math.prod(shape) * dtype.itemsize, sys.modules.get("numpy")
    if size < LARGE or device.type != "cpu" or numpy is None:
        return torch.empty(shape, dtype=dtype, device=device)
    block = numpy.empty(_PAGE + size, numpy.uint8)
    start = (next(_offsets) - block.ctypes.data) % _PAGE
    return torch.from_numpy(block[start : start + size]).view(dtype).view(shape)


def empty_strided(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    """For Inductor's programs."""
    extent = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    if not all(shape) or extent * dtype.itemsize < LARGE:
        return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    return empty((extent,), dtype, torch.device("cpu")).as_strided(shape, strides)


def clone(tensor: Tensor) -> Tensor:
    return empty(tensor.shape, tensor.dtype, tensor.device).copy_(tensor)
