"""Who races. jax_peers.py and torch_peers.py build them from their own libraries."""

from typing import NamedTuple

from .task import Task

ADAMW = "AdamW"
MUON = "Muon"
SOAP = "SOAP"
SCHEDULE_FREE = "Schedule-Free"
PRODIGY = "Prodigy"
AVERAGED_PRODIGY = "Prodigy, averaged"
TORCH_MUON = "Muon, PyTorch's defaults"
AUTHORS_MUON = "Muon, its author's rates"
ADAM = "Adam"
PRODIGY_SCHEDULE_FREE = "Prodigy + Schedule-Free"
MECHANIC = "Mechanic"
DOG = "DoG"

_NOT_IN_OPTAX = SOAP, PRODIGY_SCHEDULE_FREE
_MUONS = MUON, TORCH_MUON, AUTHORS_MUON

ADAM_RATE = 1e-3
FINE_TUNING_RATE = 5e-5
BETAS = 0.9, 0.99  # These and the decay are nanoGPT's.
WEIGHT_DECAY = 0.1  # Of matrices. It is also torch.optim.Muon's default.
TORCH_MUON_RATE = 1e-3
AUTHORS_MUON_RATES = 0.02, 3e-4  # For the hidden matrices, and for what Muon leaves to AdamW.
AVERAGING = 8.0  # The power in DoG's polynomial average, which spans about the last tenth.

# Schedule-Free AdamW's entry in AlgoPerf's self-tuning track.
SCHEDULE_FREE_RATE = 0.0025
SCHEDULE_FREE_BETAS = 0.9, 0.9955
SCHEDULE_FREE_DECAY = 0.081
SCHEDULE_FREE_WARM_UP = 0.02


class Peer(NamedTuple):
    """A peer, with its rate if it is one that can be swept."""

    name: str
    rate: float | None = None

    def __str__(self) -> str:
        return self.name if self.rate is None else f"{self.name} at {self.rate:g}"


def _available(task: Task, name: str) -> bool:
    in_library = task.framework == "torch" or name not in _NOT_IN_OPTAX
    return in_library and (task.hidden or name not in _MUONS)


def untuned(task: Task) -> list[Peer]:
    """Return the peers that run at settings chosen without a look at the task."""
    names = [SCHEDULE_FREE, PRODIGY, AVERAGED_PRODIGY, TORCH_MUON]
    if task.tier == "small":
        names += [AUTHORS_MUON, ADAM, PRODIGY_SCHEDULE_FREE, MECHANIC, DOG]
    rates = [ADAM_RATE, FINE_TUNING_RATE] if task.pretrained else [ADAM_RATE]
    others = [Peer(name) for name in names if _available(task, name)]
    return [Peer(ADAMW, rate) for rate in rates] + others


def swept(task: Task) -> dict[str, float]:
    """Return the peers that are tuned, with the rate at which each one's sweep begins."""
    guesses = zip((ADAMW, MUON, SOAP), task.guesses, strict=True)
    return {name: guess for name, guess in guesses if _available(task, name)}


def warm_up(steps: int, share: float = 0.05) -> int:
    """Return the length of the linear warm-up in a run of `steps`."""
    return max(1, int(steps * share))
