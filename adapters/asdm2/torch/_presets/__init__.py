"""Evaluating a closure again, which only the paper's presets do."""

from ._run import PresetRun
from ._step import PresetStep

__all__ = ["PresetRun", "PresetStep"]
