"""Replaying random draws."""

import random
import sys
from typing import Any

import torch
from torch import Tensor


class Draws:
    """The state of the global random generators: PyTorch's, Python's and NumPy's."""

    def __init__(self, params: list[Tensor]) -> None:
        self._cpu, self._python = torch.get_rng_state(), random.getstate()
        # DataParallel also draws on devices that hold none of our parameters.
        kinds = map(torch.get_device_module, {p.device.type for p in params} - {"cpu"})
        self._devices = [
            (kind, i, kind.get_rng_state(i)) for kind in kinds for i in range(kind.device_count())
        ]
        numpy: Any = sys.modules.get("numpy.random")
        self._numpy = numpy and numpy.get_state(legacy=False)
        if self._numpy and self._numpy["bit_generator"] == "MT19937":
            # NumPy takes a list back twenty times faster than its own array.
            self._numpy["state"]["key"] = self._numpy["state"]["key"].tolist()

    def restore(self) -> None:
        torch.set_rng_state(self._cpu)
        random.setstate(self._python)
        self.restore_devices()
        if self._numpy:
            sys.modules["numpy.random"].set_state(self._numpy)

    def restore_devices(self) -> None:
        for kind, i, state in self._devices:
            kind.set_rng_state(state, i)
