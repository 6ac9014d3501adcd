"""Each leaf's multiplier and weight decay, which a scheduler may change on every step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._refusals import check_setting
from ._weights import Groups, Weights

_NEUTRAL = {"lr": 1.0, "weight_decay": 0.0}


def relative(groups: Groups, peak: Any) -> tuple[Groups, Any]:
    """The groups' settings with each "lr" over the largest so far, and that largest."""
    for group in groups:
        for name in _NEUTRAL:
            check_setting(name, group[name])
        rate = group["lr"]
        if isinstance(rate, Tensor) or isinstance(peak, Tensor):
            tensor, other = (rate, peak) if isinstance(rate, Tensor) else (peak, rate)
            peak = tensor.reshape(()).double().clamp(min=other)
        else:
            peak = max(peak, float(rate))
    divisor = peak + (peak == 0)
    return [{"lr": x["lr"] / divisor, "weight_decay": x["weight_decay"]} for x in groups], peak


class Drive:
    """A setting is a plain number while it has no effect, so that the core can leave it out.

    From then on it is a tensor, because a traced step would be traced anew for each number.
    """

    def __init__(self, weights: Weights, view: Callable[[Tensor], Any]) -> None:
        self._weights, self._view = weights, view
        self.values: dict[str, list[Any]] = {
            name: [neutral] * len(weights.owners) for name, neutral in _NEUTRAL.items()
        }
        self._last = {(i, name): _NEUTRAL[name] for i, _ in weights.owners for name in _NEUTRAL}
        self._holders: dict[tuple[int, str], Tensor] = {}

    def update(self, groups: Groups) -> bool:
        """Take the groups' settings, and say whether one has become a tensor."""
        before = len(self._holders)
        for key, last in self._last.items():
            value = groups[key[0]][key[1]]
            if isinstance(value, Tensor):
                self._holder(*key).copy_(value.reshape(()))
                self._last[key] = -1.0
            elif value != last:
                self._holder(*key).fill_(value)
                self._last[key] = value
        return len(self._holders) != before

    def _holder(self, group: int, name: str) -> Tensor:
        if (group, name) not in self._holders:
            weights = self._weights
            holder = self._holders[group, name] = torch.empty(
                (), dtype=weights.working_dtype, device=weights.device
            )
            for leaf, (owner, idle) in enumerate(weights.owners):
                if owner == group and not (idle and name == "weight_decay"):
                    self.values[name][leaf] = self._view(holder)
        return self._holders[group, name]
