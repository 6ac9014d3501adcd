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
    events = (
        (event.name, event.device_type.name == "CUDA", event.device_time * 1e-6)
        for event in profiler.events() or ()
    )
    return tally(events, _COUNTED_STEPS)


def tally(events: Iterable[tuple[str, bool, float]], steps: int) -> Record:
    """Sum events, each a name, whether it ran on the device, and its seconds there.

    Returns nothing if no kernel was seen: the driver then does not allow profiling.
    """
    kernels = launches = reads = 0
    fused = 0.0
    for name, on_device, seconds in events:
        if not on_device:
            launches += "Launch" in name
        elif name.startswith(("Memcpy", "Memset")):
            reads += "DtoH" in name
        else:
            kernels += 1
            fused += seconds if name.startswith("triton") else 0.0
    totals = {"kernels": kernels, "launches": launches, "reads": reads, "triton_seconds": fused}
    return {name: total / steps for name, total in totals.items()} if kernels else {}
