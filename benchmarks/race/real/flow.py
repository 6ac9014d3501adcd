"""A U-Net that learns the velocity from noise to images, in PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_FREQUENCIES = 16  # Of the embedding of time.


class _Block(nn.Module):
    def __init__(self, width: int, time_width: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(8, width), nn.SiLU(), nn.Conv2d(width, width, 3, padding=1))
            for _ in range(2)
        )
        self.time = nn.Linear(time_width, width)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return x + self.second(self.first(x) + self.time(time)[..., None, None])


class _Level(nn.Module):
    """A block on the way down, the levels below it, and a block on the way up."""

    def __init__(self, width: int, time_width: int, below: int) -> None:
        super().__init__()
        self.before, self.below = _Block(width, time_width), None
        if below:
            self.down = nn.Conv2d(width, 2 * width, 3, 2, 1)
            self.below = _Level(2 * width, time_width, below - 1)
            self.up = nn.Conv2d(2 * width, width, 1)
            self.after = _Block(width, time_width)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        x = self.before(x, time)
        if self.below is None:
            return x
        coarse = self.up(self.below(self.down(x), time))
        return self.after(x + functional.interpolate(coarse, x.shape[-2:]), time)


class Flow(nn.Module):
    """Flow matching on straight paths. `y` seeds the noise, so a batch's loss repeats."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = 4 * width
        self.time = nn.Sequential(
            nn.Linear(2 * _FREQUENCIES, inner), nn.SiLU(), nn.Linear(inner, inner), nn.SiLU()
        )
        self.stem = nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(4, width, 3, padding=1))
        self.body = _Level(width, inner, below=2)
        self.head = nn.Sequential(
            nn.GroupNorm(8, width), nn.SiLU(), nn.Conv2d(width, 4, 3, padding=1), nn.PixelShuffle(2)
        )

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        random = torch.Generator(x.device).manual_seed(int(y.sum()))
        noise = torch.randn(x.shape, generator=random, device=x.device)
        t = torch.rand(len(x), 1, generator=random, device=x.device)
        angles = t * torch.logspace(0, 2, _FREQUENCIES, device=x.device)
        time = self.time(torch.cat([angles.sin(), angles.cos()], 1))
        velocity = self.head(self.body(self.stem(noise.lerp(x, t[..., None, None])), time))
        return functional.mse_loss(velocity, x - noise)
