"""BatchNorm statistics that fit θ̄, though nearly every forward pass is at θ.

A layer's own running average follows θ, and on a small CNN gave θ̄ many times its true loss. θ̄
is an average of past θ, so the same average of their statistics nearly fits it. The steps that
evaluate at θ̄ show what error is left, and a shift of the means and a scale of the variances
learn it.
"""

from typing import Any

import torch
from torch import Tensor, distributed, nn

from asdm2core import Info

CORRECTION_RATE = 0.1  # at most, for each evaluation at θ̄; one batch's statistics are noisy
CORRECTION_SPAN = 4.0  # it slows down as θ̄ does: to this many times θ̄'s own rate
YOUTH = 8.0  # a layer that has seen about this few batches may outpace its momentum


def layers_of(modules: list[nn.Module]) -> list[Any]:
    return [
        module
        for module in modules
        if isinstance(module, nn.modules.batchnorm._BatchNorm)
        and module.running_mean is not None
        and module.num_batches_tracked is not None
        and not nn.parameter.is_lazy(module.running_mean)
    ]


class Statistics:
    """The running means and variances of all layers, as two rows of channels.

    Args:
        layers: From `layers_of`.
        notes: Its "batch_norm" holds the correction, which outlasts this object.
        group: The processes over which DistributedDataParallel replicates the layers, if any.
    """

    def __init__(self, layers: list[Any], notes: dict[str, Any], group: Any) -> None:
        self._layers, self._notes, self._group = layers, notes, group
        means = [layer.running_mean for layer in layers]
        wide = any(x.dtype == torch.float64 for x in means)
        on = {"dtype": torch.float64 if wide else torch.float32, "device": means[0].device}
        widths = [len(x) for x in means]
        self._widths = widths
        self._layer_of = torch.repeat_interleave(torch.tensor(widths)).to(on["device"])
        correction = notes["batch_norm"]
        if not len(correction) or len(correction[0]) != sum(widths):
            correction = [[0.0] * sum(widths), [1.0] * sum(widths)]
        self.correction = torch.as_tensor(correction, **on)
        self._momenta: list[float | None] = []
        self._momentum = self._cumulative = self.correction.new_empty(0)

    def begin(self) -> None:
        self._before = self._read()
        self._at_average: Tensor | None = None
        if (momenta := [layer.momentum for layer in self._layers]) != self._momenta:
            self._momenta = momenta
            given = self.correction.new_tensor([-1 if x is None else x for x in momenta])
            self._momentum, self._cumulative = given.clamp(min=0), given < 0

    def saw_average(self) -> None:
        """The layers have just seen this step's batch at θ̄, unless they had already."""
        if self._at_average is None:
            self._at_average = self._read()[0]

    def end(self, info: Info) -> None:
        """Replace the update that the layers made at θ."""
        (before, counted), (after, count) = self._before, self._read()
        calls, seen = count - counted, count.clamp(min=1).to(before.dtype)
        # The weight that the batch has in each layer's own update. It is 0 in evaluation mode.
        taken = torch.where(self._cumulative, calls / seen, 1 - (1 - self._momentum) ** calls)
        pace = 1 - info.averaging.to(before)
        weight = torch.maximum(torch.minimum(pace, taken + YOUTH / seen), calls / seen)
        taken, weight = torch.stack([taken, weight])[:, self._layer_of]
        active = taken > 0

        def batch_statistics(updated: Tensor) -> Tensor:
            rows: Tensor = before + (updated - before) / taken
            rows[1].clamp_(min=0)
            return rows

        target, (shift, scale) = batch_statistics(after), self.correction
        target[0] += shift
        target[1] *= scale
        new = torch.lerp(before, target, weight)
        if self._at_average is not None:
            rate = (CORRECTION_SPAN * pace).clamp(max=CORRECTION_RATE)
            error = rate * (batch_statistics(self._at_average) - new)
            # One odd batch must not throw a channel of tiny variance far off.
            growth = (1 + error[1] / new[1]).nan_to_num(1.0).clamp(max=2.0)
            corrected = torch.stack([shift + error[0], scale * growth])
            usable = active & ~info.skipped.to(active.device)
            self.correction = torch.where(usable, corrected, self.correction)
            new = new + error
        torch.where(active, new, after, out=after)
        if self._group is not None:
            # DDP hands out the first rank's buffers in each forward pass. The batch's statistics
            # can be read off the update only if every rank had those already.
            both = torch.stack([after, self.correction]).double()
            distributed.all_reduce(both, group=self._group)
            after[...], self.correction[...] = both / distributed.get_world_size(self._group)
        self._notes["batch_norm"] = self.correction
        torch._foreach_copy_(self._tensors(), after.view(-1).split_with_sizes(self._widths * 2))

    def _tensors(self) -> list[Tensor]:
        return [getattr(x, name) for name in ("running_mean", "running_var") for x in self._layers]

    def _read(self) -> tuple[Tensor, Tensor]:
        """The two rows, and each layer's count of batches."""
        like = self.correction
        counts = torch.stack([x.num_batches_tracked.to(like.device) for x in self._layers])
        return torch.cat([x.to(like) for x in self._tensors()]).view(2, -1), counts
