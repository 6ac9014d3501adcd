"""Uses that cannot work. Each error gives the cause and the way out."""

import math
import sys
import warnings
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from asdm2core import Config

EXAMPLE = """
    for x, y in batches:
        loss = optimizer.step(lambda: loss_function(model(x), y))
"""
# What a script gives to Adam or SGD for their own arithmetic, which ASDM2 replaces.
_OF_OTHER_OPTIMIZERS = {
    *("betas", "eps", "amsgrad", "momentum", "dampening", "nesterov"),
    *("foreach", "fused", "maximize"),
}
_TRAINERS = (
    "With a trainer, use its integration: asdm2.lightning.ASDM2Callback, "
    "asdm2.transformers.ASDM2Trainer or asdm2.accelerate.backward."
)
_NO_SCALING = (
    "Only the default's plain step works with fp16 loss scaling (GradScaler). Otherwise use bf16, "
    "which needs no scaling: torch.autocast(device, dtype=torch.bfloat16), or a trainer's setting."
)


def no_closure() -> Exception:
    return TypeError(
        "The paper's presets evaluate the loss several times, so step needs a closure that "
        f"computes it, not gradients that were computed before:\n{EXAMPLE}\n{_TRAINERS} "
        f"The default, Config(), needs no closure. {_NO_SCALING}"
    )


def not_a_closure(given: Any) -> Exception:
    return TypeError(
        f"step was given a {type(given).__name__}. Call backward and then step(), or pass a "
        f"closure that computes the loss:\n{EXAMPLE}"
    )


def not_a_loss(loss: Any) -> Exception:
    if not isinstance(loss, Tensor):
        found = f"a {type(loss).__name__}"
    elif loss.numel() != 1:
        found = f"a tensor of shape {tuple(loss.shape)}"
    else:
        found = "a tensor with no graph"
    return TypeError(
        f"The closure left no gradient on the optimizer's parameters, and returned {found}. "
        f"Return the loss as one number with its graph, or call backward in the closure:\n{EXAMPLE}"
    )


def explain_stale_graph(error: RuntimeError) -> None:
    """Autograd's own advice for these two errors would not help."""
    if "modified by an inplace operation" in str(error) or "a second time" in str(error):
        error.add_note(
            "If the closure returns a loss that was computed before the step, move the whole "
            f"forward pass into it. ASDM2 sets the weights before each call:\n{EXAMPLE}"
        )


def changing_batch(change: float) -> Exception:
    return ValueError(
        f"Two calls of the closure at the same weights gave gradients that differ by {change:.1%}. "
        "ASDM2 compares calls within a step, so all must see the same batch. Draw the batch, and "
        f"anything from a generator of your own, outside the closure:\n{EXAMPLE}"
    )


def inside_closure() -> Exception:
    return RuntimeError(
        "The optimizer is evaluating a closure at θ, and cannot step, accumulate or swap the "
        "weights from inside it. Call backward for each micro-batch there, or move this call out."
    )


def loss_scaling() -> Exception:
    return ValueError(_NO_SCALING)


def check_setting(name: str, value: Any) -> None:
    """A tensor's value is not read, which would wait for its device."""
    if isinstance(value, Tensor):
        valid = value.numel() == 1
    else:
        valid = (type(value) is float or isinstance(value, Real)) and 0 <= float(value) < math.inf
    if not valid:
        raise ValueError(
            f"A group's {name!r} must be a finite number, 0 or more, but it is {value!r}."
        )


def check_group(group: dict[str, Any]) -> None:
    for name in ("lr", "weight_decay"):
        check_setting(name, group[name])
    if group.get("maximize"):
        raise ValueError("ASDM2 only minimizes. Leave maximize out, and negate the loss.")


def check_trainable(params: list[Tensor]) -> None:
    for param in params:
        if nn.parameter.is_lazy(param) or param.is_meta:
            raise ValueError(
                "ASDM2 needs parameters that hold values, and one is lazy or on the meta device. "
                "Run one batch through the model, or materialize it, before the first step."
            )
        if param.layout != torch.strided:
            raise TypeError(
                "ASDM2 trains dense parameters, and one is sparse. Call to_dense on it."
            )
        # The first FSDP marks what it has flattened, and has no public sign of it.
        if getattr(param, "_fsdp_flattened", False) or hasattr(param, "_is_flat_param"):
            raise TypeError(
                "ASDM2 cannot see how FullyShardedDataParallel has split the parameters. "
                "Use torch.distributed.fsdp.fully_shard (FSDP2), or DistributedDataParallel."
            )
    if not any(param.numel() for param in params):
        raise ValueError(
            "ASDM2 has nothing to train: every parameter is frozen or empty. "
            "Set requires_grad on at least one."
        )


def check_progress(*, stuck: bool) -> None:
    """Warn of a run that is valid, but will go nowhere."""
    if stuck:
        warnings.warn(
            "None of ASDM2's parameters has had a gradient yet. Compute the loss "
            "with the model that the optimizer was made for, and not with a copy.",
            stacklevel=2,
        )


def lightning_module(closure: Any) -> Any:
    """The module that Lightning has bound to a closure of its own, or None."""
    arguments = getattr(closure, "args", ())
    return next((x for x in arguments if hasattr(x, "automatic_optimization")), None)


def check_caller(closure: Any, *, repeats: bool) -> None:
    """Trainers that accumulate hand over the closure of the last micro-batch alone."""
    accelerate, module = sys.modules.get("accelerate.state"), lightning_module(closure)
    if module is None:
        accumulates = accelerate and accelerate.GradientState().num_steps > 1
    else:
        accumulates = repeats and module.trainer.accumulate_grad_batches > 1
    if accumulates:
        raise ValueError(
            "Under gradient accumulation this trainer would show ASDM2 only the last micro-batch "
            f"of each step. {_TRAINERS}"
        )
    if repeats and module is not None and module.automatic_optimization:
        warnings.warn(
            "ASDM2 repeats training_step on some batches, with its metrics and hooks. Add "
            "asdm2.lightning.ASDM2Callback() to the Trainer's callbacks to count each batch once.",
            stacklevel=2,
        )


def check_arguments(config: Any, module: Any, others: dict[str, Any]) -> None:
    if unknown := sorted(set(others) - _OF_OTHER_OPTIMIZERS):
        raise TypeError(
            f"ASDM2 takes no {unknown}. Pass its own settings as in Config(clip_norm=1.0)."
        )
    if not isinstance(config, Config | None):
        raise TypeError(f"config must be a Config, not a {type(config).__name__}.")
    if not isinstance(module, nn.Module | None):
        raise TypeError(f"module must be a torch.nn.Module, not a {type(module).__name__}.")
