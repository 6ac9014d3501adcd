"""What a worker runs."""

from pathlib import Path

from ..harness.store import Record
from . import programs, updates, whole
from .cases import Case, Program, Update, Whole


def measure(case: Case, path: Path | None, device: str, *, profile: bool) -> Record:
    """Measure one case. `path` is its data set, if it has one."""
    if isinstance(case, Update):
        return updates.measure(case, device, profile=profile)
    if isinstance(case, Whole):
        return whole.measure(case, path, device)
    if isinstance(case, Program):
        return programs.measure(case, device)
    from .jax_models import compile_time

    return compile_time(case, device)
