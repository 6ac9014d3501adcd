"""What is measured, the most important first. No framework is imported here."""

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
STEPS = 1000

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


class Program(NamedTuple):
    """A training script in a process of its own. `steps` are timed after `untimed` others."""

    interface: str
    setting: str
    model: str
    untimed: int
    steps: int


Case = Update | Whole | Compile | Program
PROGRAMS = {
    "cpu": [
        Program(EAGER, "default", "gpt-2", 0, 10),
        *(Program(f"keras-{name}", "default", "dense", 204, 204) for name in FRAMEWORKS),
    ],
    "gpu": [
        Program(interface, "default", model, 204, 102)
        for interface in (EAGER, COMPILED)
        for model in ("gpt-2", "resnet-50")
    ],
}


def key_of(case: Case, device: str) -> dict[str, object]:
    """Return what identifies a case in the raw results."""
    return {"kind": type(case).__name__, "device": device, **case._asdict()}


def name_of(case: Case) -> str:
    """Return a name such as `update/jax/diagonal/10000000/1`."""
    return "/".join(map(str, (type(case).__name__.lower(), *case)))


def ordered(device: str, steps: int = STEPS, sizes: Sequence[int] = SIZES) -> list[Case]:
    """Return every case: those that a target rests on, and then the rest."""
    interfaces, fast = INTERFACES[device], (JAX, COMPILED)
    first: list[Case] = [
        *(Update(name, "default", TYPICAL) for name in interfaces),
        *PROGRAMS[device],
        Compile(JAX, "default", 12),
        *(Whole(framework, "default", model, steps) for model, framework in MODELS.items()),
        *(Update(name, "default", TYPICAL, MANY) for name in interfaces),
        *(Update(name, "default", HUGE) for name in fast),
    ]
    rest: list[Case] = [
        *(Update(name, "default", size) for name in interfaces for size in SIZES[:2]),
        *(Update(name, "diagonal", size) for name in interfaces for size in (SIZES[0], TYPICAL)),
        *(Update(name, "paper-n", TYPICAL, count) for name in interfaces for count in (1, MANY)),
        *(Whole(f, preset, AUTOENCODER, min(steps, 40)) for preset in PRESETS for f in FRAMEWORKS),
    ]
    return [case for case in first + rest if not isinstance(case, Update) or case.size in sizes]
