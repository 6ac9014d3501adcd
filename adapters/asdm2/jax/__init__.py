"""ASDM2 as an optax gradient transformation."""

from ._optimizer import optimizer
from ._state import ASDM2State, averaged, info

__all__ = ["ASDM2State", "averaged", "info", "optimizer"]
