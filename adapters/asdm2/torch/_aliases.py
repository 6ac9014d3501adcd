"""Parameters that share memory, as tied ones do after `load_state_dict(assign=True)`."""

import torch
from torch import Tensor

from ._shards import is_sharded


def aliases_of(params: list[Tensor]) -> dict[Tensor, Tensor]:
    """For each parameter that lies within another, that other, which is trained for both."""
    if is_sharded(params[0]) or len(set(map(_storage, params))) == len(params):
        return {}
    aliases, owner = {}, None
    for param in sorted(filter(Tensor.numel, params), key=lambda p: (p.data_ptr(), -_end(p))):
        if owner is None or param.data_ptr() >= _end(owner) or not _is_dense(owner):
            owner = param
        elif _end(param) > _end(owner) or param.dtype != owner.dtype:
            raise ValueError(
                f"Two parameters, of shapes {tuple(owner.shape)} and {tuple(param.shape)}, share "
                "part of their memory. Make one parameter of the whole, and slice it in forward."
            )
        elif param is not owner:
            aliases[param] = owner
    return aliases


def gradient_of(owner: Tensor, grad: Tensor | None, alias: Tensor) -> Tensor | None:
    """The owner's gradient so far, plus the alias's at the entries that the two share."""
    if alias.grad is None:
        return grad
    total, offset = torch.zeros_like(owner), (alias.data_ptr() - owner.data_ptr()) // owner.itemsize
    total.as_strided(alias.shape, alias.stride(), offset).add_(alias.grad)
    return total if grad is None else total.add_(grad)


def _storage(param: Tensor) -> int:
    return id(param) if is_sharded(param) else param.untyped_storage().data_ptr()


def _end(param: Tensor) -> int:
    last = sum((n - 1) * stride for n, stride in zip(param.shape, param.stride(), strict=True))
    return param.data_ptr() + (last + 1) * param.itemsize


def _is_dense(param: Tensor) -> bool:
    return _end(param) - param.data_ptr() == param.nbytes
