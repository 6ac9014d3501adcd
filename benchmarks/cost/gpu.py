"""Sharing a GPU between workers, and counting what a step asks of it."""

import fcntl
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..harness.store import Record

_COUNTED_STEPS = 4


@contextmanager
def turn(device: str) -> Iterator[None]:
    """Keep other workers' timed steps off the GPU. They may compile meanwhile."""
    with (Path(tempfile.gettempdir()) / "asdm2-cost.lock").open("w") as file:
        if device == "gpu":
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def activity(step: Callable[[], None], wait: Callable[[], None]) -> Record:
    """Profile some steps. PyTorch's profiler listens to the driver, so it sees every framework."""
    import torch
    from torch.profiler import ProfilerActivity, profile

    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(_COUNTED_STEPS):
            step()
        wait()
    events = ((event.name, event.device_type.name == "CUDA") for event in profiler.events() or ())
    return tally(events, _COUNTED_STEPS)


def tally(events: Iterable[tuple[str, bool]], steps: int) -> Record:
    """Sum events, each a name and whether it ran on the device.

    Returns nothing if no kernel was seen: the driver then does not allow profiling.
    """
    kernels = launches = reads = 0
    for name, on_device in events:
        if not on_device:
            launches += "Launch" in name
        elif name.startswith(("Memcpy", "Memset")):
            reads += "DtoH" in name
        else:
            kernels += 1
    totals = {"kernels": kernels, "launches": launches, "reads": reads}
    return {name: total / steps for name, total in totals.items()} if kernels else {}
