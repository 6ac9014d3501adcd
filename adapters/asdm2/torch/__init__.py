"""ASDM2 as a `torch.optim.Optimizer`."""

from ._optimizer import ASDM2

__all__ = ["ASDM2"]
