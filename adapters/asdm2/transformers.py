"""ASDM2 in Hugging Face's Trainer: use `ASDM2Trainer` in its place, and give no learning rate."""

from copy import copy
from dataclasses import fields
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from transformers import Trainer

from asdm2core import Config

from .accelerate import check_accelerator, metrics, unwrap
from .torch import ASDM2
from .torch._errors import loss_scaling
from .torch._run import is_preset

__all__ = ["ASDM2Trainer"]

_FOR_OTHER_OPTIMIZERS = (
    "learning_rate",
    "adam_beta1",
    "adam_beta2",
    "adam_epsilon",
    "optim",
    "optim_args",
    "optim_target_modules",
)


class ASDM2Trainer(Trainer):
    """A `Trainer` whose optimizer is ASDM2.

    The schedule and warm-up multiply the tuned rate, which is what `learning_rate` shows in the
    logs. For another kind of trainer, derive from both: `class Mine(ASDM2Trainer, Seq2SeqTrainer)`.

    Args:
        asdm2_config: By default `Config()`. All other arguments are those of `Trainer`.
    """

    def __init__(self, *args: Any, asdm2_config: Config | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.asdm2_config = asdm2_config or Config()
        if self.optimizer_cls_and_kwargs is not None or (self.optimizer and asdm2_config):
            raise ValueError(
                "ASDM2Trainer was given two optimizers. Pass either asdm2_config, or an optimizer "
                "that you have made as optimizers=(ASDM2(...), None)."
            )
        if self.asdm2_config.weight_decay:
            raise ValueError(
                "Trainer decides which parameters decay, and would override Config.weight_decay. "
                "Set TrainingArguments(weight_decay=...) instead."
            )
        if self.optimizer is not None:
            unwrap(self.optimizer)
        self._check_settings()

    @property
    def asdm2(self) -> ASDM2:
        """The optimizer, once training has begun. `compute_loss` can ask it for `repeating`."""
        return unwrap(self.optimizer)

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Optimizer:
        self._check_settings()  # a hyperparameter search changes them after __init__
        self.optimizer_cls_and_kwargs = ASDM2, {"config": self.asdm2_config, "module": self.model}
        optimizer: Optimizer = super().create_optimizer(*args, **kwargs)
        # An interrupted run may have left micro-batches behind.
        self.asdm2.zero_grad()
        return optimizer

    def training_step(self, model: nn.Module, inputs: Any, *args: Any, **kwargs: Any) -> Tensor:
        training_step = super().training_step

        def evaluate() -> Tensor:
            # `compute_loss` may pop the labels out of its inputs.
            return training_step(model, copy(inputs), *args, **kwargs)

        if not is_preset(self.asdm2.config):
            return evaluate()
        if self.accelerator.mixed_precision == "fp16":
            raise loss_scaling()
        loss: Tensor = self.asdm2.accumulate(evaluate)
        return loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "learning_rate" in logs:
            logs.update(metrics(self.asdm2))
        super().log(logs, *args, **kwargs)

    def _check_settings(self) -> None:
        check_accelerator(self.accelerator)
        defaults = {field.name: field.default for field in fields(self.args)}
        if changed := [x for x in _FOR_OTHER_OPTIMIZERS if getattr(self.args, x) != defaults[x]]:
            raise ValueError(
                f"ASDM2 replaces the optimizer and its learning rate, and would ignore {changed} "
                "in TrainingArguments. Leave them out; to cap the rate or change other "
                "settings, pass asdm2_config=Config(...)."
            )
