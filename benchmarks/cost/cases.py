"""What is measured, the most important first. No framework is imported here."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from asdm2core import Config

from ..race.small import tasks

TASKS = {name: task for name, task in tasks.TASKS.items() if name not in tasks.HARD}
SETTINGS = {
    "default": Config(),
    "diagonal": Config(normalizer="diagonal"),
    "paper-n": Config.paper("n"),
    "paper-b": Config.paper("b"),
}
PRESETS = ("paper-n", "paper-b")
SIZES = (10**3, 10**5, 10**7, 10**8)
TYPICAL, HUGE = SIZES[2:]
MANY = 200
STEPS = 4000

JAX, COMPILED, EAGER = "jax", "torch-compiled", "torch-eager"
INTERFACES = {
    "cpu": (JAX, COMPILED, EAGER, "numpy", "core"),
    "gpu": (JAX, COMPILED, EAGER, "cupy"),
}
FRAMEWORKS = ("torch", "jax")
OTHER_MODELS = {"wide-mlp": "torch", "small-batch": "torch", "attention": "jax"}
MODELS = {name: task.framework for name, task in TASKS.items()} | OTHER_MODELS
AUTOENCODER = "paper-autoencoder"


class Update(NamedTuple):
    """The optimizer alone, on stored gradients."""

    interface: str
    setting: str
    size: int
    tensors: int = 1

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Equal matrices, as square as can be."""
        each = self.size // self.tensors
        rows = max(n for n in range(1, math.isqrt(each) + 1) if each % n == 0)
        return [(rows, each // rows)] * self.tensors

    @property
    def has_memory(self) -> bool:
        """Whether peak memory is taken. In small cases it is all overhead."""
        return self.size >= TYPICAL and self.tensors == 1


class Whole(NamedTuple):
    """Training steps of a model, gradients included."""

    interface: str
    setting: str
    model: str
    steps: int


class Compile(NamedTuple):
    """Compiling the training step of a transformer."""

    interface: str
    setting: str
    layers: int
    grad_given: bool


Case = Update | Whole | Compile


def key_of(case: Case, device: str) -> dict[str, object]:
    """Return what identifies a case in the raw results."""
    return {"kind": type(case).__name__, "device": device, **case._asdict()}


def name_of(case: Case) -> str:
    """Return a name such as `update/jax/diagonal/10000000/1`."""
    return "/".join(map(str, (type(case).__name__.lower(), *case)))


def ordered(device: str, steps: int = STEPS, sizes: Sequence[int] = SIZES) -> list[Case]:
    """Return every case: those that a target rests on, and then the rest, cheapest first."""
    interfaces, fast = INTERFACES[device], (JAX, COMPILED)
    first: list[Case] = [
        *(Update(name, "default", TYPICAL) for name in interfaces),
        Compile(JAX, "default", 12, grad_given=False),
        *(Whole(framework, "default", model, steps) for model, framework in MODELS.items()),
        *(Update(name, "default", TYPICAL, MANY) for name in interfaces),
        *(Update(name, "default", HUGE) for name in fast),
        *(Update(name, "paper-n", TYPICAL) for name in interfaces),
        *(Whole(f, preset, AUTOENCODER, min(steps, 40)) for preset in PRESETS for f in FRAMEWORKS),
    ]
    grid = (Update(*x) for x in itertools.product(interfaces, SETTINGS, sizes, (1, MANY)))
    rest = sorted(grid, key=lambda case: (_effort(case), case.size))
    cases = dict.fromkeys([*first, *rest, Compile(JAX, "paper-n", 12, grad_given=True)])
    return [case for case in cases if not isinstance(case, Update) or case.size in sizes]


def _effort(case: Update) -> int:
    compiles = case.interface == COMPILED or (case.interface == JAX and case.tensors == MANY)
    return 2 * (case.size >= HUGE) + compiles + (case.size >= HUGE and case.tensors == MANY)
