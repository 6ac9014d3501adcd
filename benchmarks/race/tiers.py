"""The tasks of each tier, and the names by which groups of them are chosen."""

from collections.abc import Iterable

from .real import tasks as real
from .small import tasks as small
from .task import Task

SEEDS = {"real": 3, "small": 5}


def tasks(tier: str, device: str) -> dict[str, Task]:
    """Return a tier's tasks. A GPU gets the real-size ones scaled up."""
    if tier == "small":
        return small.TASKS
    return real.TASKS if device == "cpu" else real.SCALED_UP


def choose(tier: str, device: str, words: Iterable[str]) -> list[Task]:
    """Return the tasks that these names of tasks and of groups stand for."""
    known = tasks(tier, device)
    groups = {
        "open": [name for name, task in known.items() if not task.set_aside],
        "set-aside": [name for name, task in known.items() if task.set_aside],
        "all": list(known),
    } | ({"hard": small.HARD} if tier == "small" else {"quick": real.QUICK})
    names = dict.fromkeys(name for word in words for name in groups.get(word, [word]))
    if unknown := [name for name in names if name not in known]:
        choices = ", ".join([*groups, *known])
        raise ValueError(f"--tier {tier} has no task {unknown[0]!r}. Choose from {choices}.")
    return [known[name] for name in names]
