"""The golden traces: small problems, and what a float64 oracle did on them."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asdm2core import Config

from ._models import MODELS, Linear, Network
from ._recording import Recording, read, recording_in

FOLDER = Path(__file__).with_name("traces")


@dataclass(frozen=True)
class Case:
    """A run to make. All arrays are NumPy's, in the dtype under test.

    Attributes:
        config: The arguments of `Config`, all of them.
        exact: Whether to give the core exact products, or to leave it to its differences.
        theta: The start.
        batches: One tuple of arrays for each step.
        model: Has `loss(xp, theta, batch)` for any array namespace `xp`, and, for libraries
            without autodiff, `gradient(xp, theta, batch)` and `product(xp, theta, v, batch)`.
    """

    config: dict[str, Any]
    exact: bool
    theta: list[NDArray[Any]]
    batches: list[tuple[NDArray[Any], ...]]
    model: Network | Linear


class Trace(NamedTuple):
    """A problem, as its file describes it, and the steps that ASDM2 must take on it."""

    name: str
    problem: dict[str, Any]
    expected: Recording

    def case(self, dtype: str = "float64") -> Case:
        return case_of(self.problem, dtype)


def golden_traces(folder: str | os.PathLike[str] = FOLDER) -> list[Trace]:
    """The traces that ship with asdm2, or those in `folder`."""
    paths = sorted(Path(folder).glob("*.json"))
    if not paths:
        raise ValueError(f"There are no traces in {folder}. Name a folder of .json traces.")
    return [Trace(path.stem, *read(path, _problem_and_steps)) for path in paths]


def case_of(problem: dict[str, Any], dtype: str) -> Case:
    x, y = (np.array(problem[name], dtype=dtype) for name in "xy")
    if x.ndim != 2 or len(x) != len(y):
        raise ValueError(f"x has shape {x.shape} and y has shape {y.shape}")
    size, scale = problem["batch_size"], 1.0
    batches: list[tuple[NDArray[Any], ...]] = []
    for t in range(problem["steps"]):
        # A scale holds from its step on. It is a string, since JSON has no NaN.
        scale = float(problem["loss_scales"].get(str(t + 1), scale))
        rows = np.arange(t * size, (t + 1) * size) % len(x)
        batches.append((x[rows], y[rows], np.array(scale, dtype=dtype)))
    return Case(
        config=dict(problem["config"]),
        exact={"exact": True, "differences": False}[problem["products"]],
        theta=[np.array(p, dtype=dtype) for p in problem["theta"]],
        batches=batches,
        model=MODELS[problem["model"]],
    )


def _problem_and_steps(content: dict[str, Any]) -> tuple[dict[str, Any], Recording]:
    problem, expected = content["problem"], recording_in(content)
    if len(expected.steps) != problem["steps"]:
        raise ValueError(f"it holds {len(expected.steps)} of its {problem['steps']!r} steps")
    # Damage must show here, where the file's name is known, and not as a fault of a backend.
    case = case_of(problem, "float64")
    if missing := set(asdict(Config(**case.config))) - set(case.config):
        raise ValueError(f"its config lacks {sorted(missing)}")
    case.model.loss(np, case.theta, case.batches[0])
    size = sum(p.size for p in case.theta)
    if any(len(step["theta_bar"]) != size for step in expected.steps):
        raise ValueError(f"a theta_bar does not have theta's {size} entries")
    return problem, expected
