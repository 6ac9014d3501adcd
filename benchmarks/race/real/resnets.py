"""Residual classifiers of images, in PyTorch."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..torch_model import Model


class _Augment(nn.Module):
    """In training, flip each image at random and shift it by up to an eighth of its side."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        count, side, device = len(x), x.shape[-1], x.device
        pad = side // 8
        shifts = torch.randint(2 * pad + 1, (2, count, 1), device=device)
        rows, columns = shifts + torch.arange(side, device=device)
        columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
        padded = functional.pad(x, (pad,) * 4, "replicate").permute(0, 2, 3, 1)
        images = torch.arange(count, device=device)[:, None, None]
        return padded[images, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2).contiguous()


class _Block(nn.Module):
    """ResNet's basic block, under the names that pretrained weights have."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample.extend([shortcut, nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        inner = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (inner + self.downsample(x)).relu()


def _stages(width: int, stages: int, blocks: int) -> dict[str, nn.Module]:
    def stage(inputs: int, outputs: int) -> nn.Module:
        later = (_Block(outputs, outputs) for _ in range(blocks - 1))
        return nn.Sequential(_Block(inputs, outputs), *later)

    return {f"layer{i + 1}": stage(width << max(i - 1, 0), width << i) for i in range(stages)}


def _head(width: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10))


def fresh(width: int, blocks: int) -> Model:
    """Return three stages for grey images."""
    stem = [_Augment(), nn.Conv2d(1, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
    return Model(stem, list(_stages(width, 3, blocks).values()), _head(4 * width))


def pretrained(weights: dict[str, Tensor], stages: int, side: int) -> Model:
    """Return the first stages of a ResNet-18 with a new head, for images enlarged to `side`."""
    first = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64)}
    body = _stages(64, stages, 2)
    named = nn.Sequential(OrderedDict(first | body))
    named.load_state_dict({name: weights[name] for name in named.state_dict()})
    enlarge = nn.Upsample(side, mode="bilinear")
    stem = [_Augment(), enlarge, *first.values(), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    return Model(stem, list(body.values()), _head(32 << stages))
