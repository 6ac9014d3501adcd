"""The ASDM2 state machine, written once against the Array API standard.

>>> import numpy as np
>>> config, theta = Config(), np.zeros(3)
>>> state = init(theta, config)
>>> for _ in range(500):
...     theta, state, info = step(theta, state, config, gradient=theta - 1)
>>> theta.round(2)
array([1., 1., 1.])
"""

from ._backend import Backend
from ._checkpoint import export_state, import_state
from ._config import Config
from ._lifecycle import averaged, freeze, init
from ._packing import map_state, pack, pack_state, unpack, unpack_state
from ._schedule import measures
from ._state import Info, State
from ._step import step

__all__ = [
    "Backend",
    "Config",
    "Info",
    "State",
    "averaged",
    "export_state",
    "freeze",
    "import_state",
    "init",
    "map_state",
    "measures",
    "pack",
    "pack_state",
    "step",
    "unpack",
    "unpack_state",
]
