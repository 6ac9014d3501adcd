"""Helpers for Hugging Face's accelerate: `metrics` for logs, and `backward` for the presets.

model, optimizer, loader = accelerator.prepare(model, ASDM2(model, config), loader)
for batch in loader:
    with accelerator.accumulate(model):
        loss = backward(accelerator, optimizer, loss_function, batch)
        optimizer.step()
"""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

from accelerate import Accelerator, DistributedType
from accelerate.optimizer import AcceleratedOptimizer
from torch import Tensor
from torch.optim import Optimizer

from .torch import ASDM2
from .torch._errors import loss_scaling

__all__ = ["backward", "check_accelerator", "metrics", "unwrap"]

# These replace the optimizer's step, or split the parameters where it cannot see.
_UNSUPPORTED = (DistributedType.DEEPSPEED, DistributedType.MEGATRON_LM, DistributedType.XLA)


def backward(
    accelerator: Accelerator,
    optimizer: Optimizer,
    loss_function: Callable[..., Tensor],
    *batch: Any,
) -> Tensor:
    """In place of `accelerator.backward(loss_function(*batch))`. Returns the loss, detached.

    Under a preset `loss_function` runs again on the same batch, during `optimizer.step()`.
    """
    check_accelerator(accelerator)
    if accelerator.mixed_precision == "fp16":
        raise loss_scaling()

    def evaluate() -> Tensor:
        # A loss function may pop the labels out of its batch.
        loss = loss_function(*(copy(x) if isinstance(x, Mapping | list) else x for x in batch))
        accelerator.backward(loss)
        return loss.detach()

    loss: Tensor = unwrap(optimizer).accumulate(evaluate)
    return loss


def metrics(optimizer: Optimizer) -> dict[str, float]:
    """The last step's rate, on Adam's scale, for `accelerator.log`. Empty before the first."""
    info = unwrap(optimizer).info
    return {} if info is None else {"learning_rate": float(info.rate)}


def unwrap(optimizer: Any) -> ASDM2:
    """The optimizer that went into `accelerator.prepare`."""
    while isinstance(optimizer, AcceleratedOptimizer):
        optimizer = optimizer.optimizer
    if not isinstance(optimizer, ASDM2):
        raise TypeError(
            f"The optimizer is a {type(optimizer).__name__}, and this integration is for "
            "asdm2.torch.ASDM2. Use that, or leave the integration out."
        )
    return optimizer


def check_accelerator(accelerator: Accelerator) -> None:
    """Refuse the set-ups in which ASDM2 cannot work."""
    kind = accelerator.distributed_type
    if kind in _UNSUPPORTED or (kind == DistributedType.FSDP and not accelerator.is_fsdp2):
        raise ValueError(
            f"ASDM2 cannot run under this {kind.value} set-up, which takes over the optimizer's "
            "parameters. Use plain data parallelism, or FSDP with fsdp_version 2."
        )
