"""A callback for Lightning. It logs the tuned rate, and the paper's presets need it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy
from lightning.pytorch.strategies.xla import XLAStrategy
from torch import Tensor
from torchmetrics import Metric

from .torch import ASDM2
from .torch._errors import loss_scaling
from .torch._run import is_preset

__all__ = ["ASDM2Callback"]


class ASDM2Callback(Callback):
    """Lets a preset evaluate a batch again without Lightning noticing, and logs the rate.

    Lightning runs each batch once, as for any optimizer, with all its hooks, accumulation and
    clipping. Repeats call `training_step` and `backward` alone, and leave no trace in logs,
    torchmetrics or the module's attributes.
    """

    def __init__(self) -> None:
        self._installed, self._micro_batch = ExitStack(), ExitStack()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        if isinstance(trainer.strategy, DeepSpeedStrategy | FSDPStrategy | XLAStrategy):
            raise ValueError(
                f"ASDM2 cannot run under {type(trainer.strategy).__name__}, which takes over the "
                "optimizer's parameters. Use strategy='ddp', or ModelParallelStrategy with "
                "fully_shard."
            )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not _ours(trainer):
            raise TypeError(
                "ASDM2Callback found no ASDM2 optimizer. Return asdm2.torch.ASDM2(self) from "
                "configure_optimizers, or remove the callback."
            )
        if not any(is_preset(x.config) for x in _ours(trainer)):
            return
        if trainer.precision == "16-mixed":
            raise loss_scaling()
        if not pl_module.automatic_optimization:
            return
        (optimizer,), strategy, precision = (
            _ours(trainer),
            trainer.strategy,
            trainer.precision_plugin,
        )
        # No hook lies right before the forward pass, or right after the backward one. Other hooks
        # would otherwise see θ, and their edits to weights or gradients be taken for the batch's.
        forward = partial(self._forward, trainer, optimizer, strategy.training_step)
        self._installed.enter_context(_replaced(strategy, "training_step", forward))
        backward = partial(self._backward, precision.backward)
        self._installed.enter_context(_replaced(precision, "backward", backward))
        self._installed.enter_context(optimizer.register_step_pre_hook(_run_closure))
        self._installed.callback(optimizer.zero_grad)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        optimizers = _ours(trainer)
        for i, optimizer in enumerate(optimizers):
            if (info := optimizer.info) is not None:
                name = "rate" if len(optimizers) == 1 else f"rate_{i}"
                pl_module.log(name, info.rate, on_step=True, on_epoch=False, batch_size=1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._installed.close()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._micro_batch.__exit__(type(exception), exception, exception.__traceback__)
        self._installed.close()

    def _forward(
        self, trainer: Trainer, optimizer: ASDM2, training_step: Callable[..., Any], *args: Any
    ) -> Any:
        module, share = trainer.lightning_module, trainer.accumulate_grad_batches
        attributes = _public(module)

        def evaluate() -> Any:
            # `training_step` may pop the labels out of its batch.
            return training_step(*(copy(x) if isinstance(x, Mapping | list) else x for x in args))

        def again() -> Tensor | None:
            with _unrecorded(module, attributes):
                output = evaluate()
                if output is None:
                    return None
                loss: Tensor = (output["loss"] if isinstance(output, Mapping) else output) / share
                module.backward(loss)
            return loss.detach()

        self._micro_batch.enter_context(optimizer.micro_batch(again))
        output = evaluate()
        if output is None:  # Lightning skips the backward pass
            self._micro_batch.close()
        return output

    def _backward(self, backward: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        backward(*args, **kwargs)
        self._micro_batch.close()


def _ours(trainer: Trainer) -> list[ASDM2]:
    return [x for x in trainer.optimizers if isinstance(x, ASDM2)]


def _run_closure(optimizer: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Lightning's closure holds the last micro-batch, the hooks and the clipping: run it once."""
    if closure := kwargs.get("closure"):
        closure()
    return args, {}


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = vars(owner).get(name)
    vars(owner)[name] = value
    try:
        yield
    finally:
        del vars(owner)[name]
        if before is not None:
            vars(owner)[name] = before


def _public(module: LightningModule) -> dict[str, Any]:
    return {name: x for name, x in vars(module).items() if not name.startswith("_")}


@contextmanager
def _unrecorded(module: LightningModule, attributes: dict[str, Any]) -> Iterator[None]:
    """Work on copies of the metrics' state and of the attributes that the batch first met."""
    owners = [(x, dict(vars(x))) for x in module.modules() if isinstance(x, Metric)]
    saved = [(owner, dict(vars(owner))) for owner, _ in [*owners, (module, {})]]
    for owner, values in [*owners, (module, attributes)]:
        vars(owner).update({name: _scratch(x) for name, x in values.items()})
    vars(module)["log"] = lambda *args, **kwargs: None
    try:
        yield
    finally:
        for owner, values in saved:
            vars(owner).clear()
            vars(owner).update(values)


def _scratch(value: Any) -> Any:
    if isinstance(value, Tensor) and not value.requires_grad:
        return value.clone()
    return copy(value) if type(value) in (list, dict) else value
