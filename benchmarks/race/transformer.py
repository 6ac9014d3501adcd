"""The parts of a GPT in PyTorch, which both tiers use."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Embedding(nn.Module):
    """Learned embeddings of tokens and of their positions."""

    def __init__(self, tokens: int, context: int, width: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(tokens, width))
        self.positions = nn.Parameter(0.02 * torch.randn(context, width))

    def forward(self, x: Tensor) -> Tensor:
        return functional.embedding(x.long(), self.tokens) + self.positions


def split_heads(x: Tensor, heads: int) -> Tensor:
    """Cut projections into queries, keys and values, each rows by heads by positions by width."""
    return x.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Apply causal attention, and join the heads."""
    attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    return attended.transpose(1, 2).flatten(2)


class Block(nn.Module):
    """A pre-norm transformer block with causal attention."""

    def __init__(self, width: int, heads: int, *, bias: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(
            nn.LayerNorm(width, bias=bias), nn.Linear(width, 3 * width, bias)
        )
        self.merge = nn.Linear(width, width, bias)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width, bias=bias),
            nn.Linear(width, 4 * width, bias),
            nn.GELU(),
            nn.Linear(4 * width, width, bias),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.merge(attend(*split_heads(self.project(x), self.heads)))
        return x + self.feed_forward(x)
