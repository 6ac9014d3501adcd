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

from ._flat import Flat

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
        correction: What `correction.tolist()` gave in an earlier part of the run, if anything.
        group: The processes over which DistributedDataParallel replicates the layers, if any.
    """

    def __init__(self, layers: list[Any], correction: list[list[float]], group: Any) -> None:
        self._layers, self._group = layers, group
        means = [layer.running_mean for layer in layers]
        wide = any(x.dtype == torch.float64 for x in means)
        on = {"dtype": torch.float64 if wide else torch.float32, "device": means[0].device}
        widths = [len(x) for x in means]
        layout = (tuple((width,) for width in widths) * 2,), (((),) * len(layers),)
        self._before, self._at_theta, self._at_average = (
            (
                Flat([torch.empty(2 * sum(widths), **on)], layout[0]),
                Flat([torch.empty(len(layers), dtype=torch.int64, device=on["device"])], layout[1]),
            )
            for _ in range(3)
        )
        self._layer_of = torch.repeat_interleave(torch.tensor(widths)).to(on["device"])
        if not correction or len(correction[0]) != sum(widths):
            correction = [[0.0] * sum(widths), [1.0] * sum(widths)]
        self.correction = torch.tensor(correction, **on)
        self._momenta: list[float | None] = []
        self._momentum = self._cumulative = self.correction.new_empty(0)
        self._saw_average = False

    def begin(self) -> None:
        self._read(self._before)
        self._saw_average = False
        if (momenta := [layer.momentum for layer in self._layers]) != self._momenta:
            self._momenta = momenta
            given = self.correction.new_tensor([-1 if x is None else x for x in momenta])
            self._momentum, self._cumulative = given.clamp(min=0), given < 0

    def saw_average(self) -> None:
        """The layers have just seen this step's batch at θ̄."""
        self._read(self._at_average)
        self._saw_average = True

    def end(self, info: Info) -> None:
        """Replace the update that the layers made at θ."""
        self._read(self._at_theta)
        before, after = (x[0].leaves[0].view(2, -1) for x in (self._before, self._at_theta))
        count = self._at_theta[1].leaves[0]
        calls, seen = count - self._before[1].leaves[0], count.clamp(min=1).to(before.dtype)
        # The weight that the batch has in each layer's own update. It is 0 in evaluation mode.
        taken = torch.where(self._cumulative, calls / seen, 1 - (1 - self._momentum) ** calls)
        pace = 1 - torch.as_tensor(info.averaging).to(before)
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
        if self._saw_average:
            rate = (CORRECTION_SPAN * pace).clamp(max=CORRECTION_RATE)
            error = rate * (batch_statistics(self._at_average[0].leaves[0].view(2, -1)) - new)
            # One odd batch must not throw a channel of tiny variance far off.
            growth = (1 + error[1] / new[1]).nan_to_num(1.0).clamp(max=2.0)
            corrected = torch.stack([shift + error[0], scale * growth])
            usable = active & ~torch.as_tensor(info.skipped).to(active.device)
            self.correction = torch.where(usable, corrected, self.correction)
            new = new + error
        torch.where(active, new, after, out=after)
        if self._group is not None:
            # DDP hands out the first rank's buffers in each forward pass. The batch's statistics
            # can be read off the update only if every rank had those already.
            both = torch.stack([after, self.correction]).double()
            distributed.all_reduce(both, group=self._group)
            after[...], self.correction[...] = both / distributed.get_world_size(self._group)
        self._at_theta[0].write(self._tensors())

    def _tensors(self) -> list[Tensor]:
        names = "running_mean", "running_var"
        return [layer._buffers[name] for name in names for layer in self._layers]

    def _read(self, into: tuple[Flat, Flat]) -> None:
        into[0].read(self._tensors())
        into[1].read([layer._buffers["num_batches_tracked"] for layer in self._layers])
