"""Language models that are trained from scratch, in PyTorch."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..torch_model import Model
from ..transformer import Block, Embedding, attend, split_heads

_BYTES = 256


def _initialize(model: Model, layers: int, outputs: tuple[str, ...]) -> Model:
    """Draw weights as GPT-2 does: smaller in the layers that write to the residual stream."""
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            shrink = math.sqrt(2 * layers) if name.endswith(outputs) else 1.0
            nn.init.normal_(module.weight, std=0.02 / shrink)
    return model


def gpt(tokens: int, context: int, layers: int, heads: int, width: int) -> Model:
    """Return nanoGPT's model: no biases, no dropout, and a head tied to the embedding."""
    embedding, head = Embedding(tokens, context, width), nn.Linear(width, tokens, bias=False)
    head.weight = embedding.tokens
    blocks = [Block(width, heads, bias=False) for _ in range(layers)]
    model = Model([embedding], [*blocks, nn.LayerNorm(width, bias=False)], head)
    return _initialize(model, layers, ("merge", "feed_forward.3"))


def _rotated(x: Tensor) -> Tensor:
    """Apply rotary position embeddings."""
    positions, half = x.shape[-2], x.shape[-1] // 2
    frequencies = 10_000 ** (-torch.arange(half, device=x.device) / half)
    angles = torch.outer(torch.arange(positions, device=x.device), frequencies)
    (first, second), cos, sin = x.chunk(2, -1), angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class _LlamaBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        inner, self.heads = 8 * width // 3, heads
        self.project = nn.Sequential(nn.RMSNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.merge = nn.Linear(width, width, bias=False)
        self.norm = nn.RMSNorm(width)
        self.gate, self.up = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = split_heads(self.project(x), self.heads)
        x = x + self.merge(attend(_rotated(query), _rotated(key), value))
        normed = self.norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class _Bytes(nn.Embedding):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.long())


def decoder(layers: int, heads: int, width: int) -> Model:
    """Return a decoder of bytes in the manner of Llama."""
    body = [*(_LlamaBlock(width, heads) for _ in range(layers)), nn.RMSNorm(width)]
    model = Model([_Bytes(_BYTES, width)], body, nn.Linear(width, _BYTES, bias=False))
    return _initialize(model, layers, ("merge", "down"))
