"""What a PyTorch model of the race is."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """Return the mean loss over rows and positions."""
    return functional.cross_entropy(logits.flatten(0, -2), y.flatten().long())


class Model(nn.Module):
    """A network that returns its loss. The matrices of `body` are the ones that Muon takes."""

    def __init__(
        self,
        stem: list[nn.Module],
        body: list[nn.Module],
        head: nn.Module,
        loss: Callable[[Tensor, Tensor], Tensor] = cross_entropy,
    ) -> None:
        super().__init__()
        self.stem, self.body, self.head = nn.Sequential(*stem), nn.Sequential(*body), head
        self.loss = loss

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the mean loss on these rows."""
        return self.loss(self.head(self.body(self.stem(x))), y)


def trained(module: nn.Module) -> list[nn.Parameter]:
    """Return the parameters that are not frozen."""
    return [param for param in module.parameters() if param.requires_grad]
