"""The real-size tier's PyTorch models, by task."""

from collections.abc import Callable
from pathlib import Path

from torch import nn

from ..task import Task
from . import flow, language, resnets


def _fresh(build: Callable[..., nn.Module]) -> Callable[[Task, Path], nn.Module]:
    return lambda task, path: build(*task.shape)


def _pretrained(task: Task, path: Path) -> nn.Module:
    from . import pretrained  # Its libraries take seconds to import.

    return getattr(pretrained, task.name)(task.pretrained, *task.shape)


MODELS = {
    "nanogpt": _fresh(language.gpt),
    "decoder": _fresh(language.decoder),
    "resnet": _fresh(resnets.fresh),
    "flow": _fresh(flow.Flow),
    **dict.fromkeys(["encoder", "imagenet", "lora"], _pretrained),
}
