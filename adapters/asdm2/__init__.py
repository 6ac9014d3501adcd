"""ASDM2, an optimizer that tunes its own step size.

Import the adapter for your framework: `asdm2.torch`, `asdm2.jax`, `asdm2.keras`, `asdm2.numpy` or
`asdm2.cupy`.
"""

from asdm2core import Config, Info

__all__ = ["Config", "Info"]
