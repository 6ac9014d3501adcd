"""ASDM2 as an optax gradient transformation. Start with `optimizer`."""

from ._checkpoint import export_state, import_state
from ._loss import accumulated
from ._optimizer import optimizer
from ._state import ASDM2State, averaged, freeze, info
from ._upgrade import upgrade_state

__all__ = [
    "ASDM2State",
    "accumulated",
    "averaged",
    "export_state",
    "freeze",
    "import_state",
    "info",
    "optimizer",
    "upgrade_state",
]
