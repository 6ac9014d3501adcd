"""Who races. jax_race.py and torch_race.py build them from their own libraries."""

from typing import NamedTuple

ADAM = "Adam"
SCHEDULE_FREE = "Schedule-Free AdamW"
PRODIGY = "Prodigy"
PRODIGY_SCHEDULE_FREE = "Prodigy + Schedule-Free"
MECHANIC = "Mechanic"
DOG = "DoG"
MUON = "Muon"
TUNED_ADAMW = "tuned AdamW"
TUNED_MUON = "tuned Muon"
TUNED_SOAP = "tuned SOAP"

UNTUNED = {
    "torch": (ADAM, SCHEDULE_FREE, PRODIGY, PRODIGY_SCHEDULE_FREE, MECHANIC, DOG, MUON),
    "jax": (ADAM, SCHEDULE_FREE, PRODIGY, MECHANIC, DOG, MUON),
}
TUNED = {"torch": (TUNED_ADAMW, TUNED_MUON, TUNED_SOAP), "jax": (TUNED_ADAMW, TUNED_MUON)}

FIRST_GUESS = 0.01  # The middle of each sweep's first five rates.
ADAM_RATE = 1e-3
SCHEDULE_FREE_RATE = 0.0025
MUON_RATE = 0.02
MUON_ADAM_RATE = 3e-4  # For what Muon leaves to Adam: embeddings, the head and vectors.
DOG_AVERAGING = 8.0


class Peer(NamedTuple):
    """A peer, with its rate if it is a tuned one."""

    name: str
    rate: float | None = None


def warm_up(steps: int) -> int:
    """Return the length of the linear warm-up in a run of `steps`."""
    return max(1, steps // 20)
