"""What a run did at each step, and the JSON file that holds it."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = 1
SCALARS = "step_size", "momentum", "discount", "averaging", "rate"
FLAGS = "skipped", "measured"


@dataclass(frozen=True)
class Recording:
    """For each step, a dict of the fields of its `info` and of `theta_bar`, a flat list or None."""

    steps: list[dict[str, Any]]

    def save(self, path: str | os.PathLike[str], **extra: Any) -> None:
        """Write JSON with one step on each line."""
        head = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in extra.items()]
        steps = ",\n".join(json.dumps(step) for step in self.steps)
        entries = ",\n".join([f'"format": {FORMAT}', *head, f'"steps": [\n{steps}\n]'])
        Path(path).write_text(f"{{\n{entries}\n}}\n", encoding="utf-8")

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Recording":
        """Read a file that `save` wrote, or the steps of a golden trace."""
        return read(path, recording_in)


def record(run: Iterable[tuple[Any, Any]]) -> Recording:
    """Copy `(info, theta_bar)` of each step to the host.

    `theta_bar` is an array of any library, or lists, tuples and dicts of them; dicts are read in
    the order of their sorted keys. Give None at steps where it is not worth its space.
    """
    return Recording(
        [
            {
                **{name: bool(getattr(info, name)) for name in FLAGS},
                **{name: float(getattr(info, name)) for name in SCALARS},
                "theta_bar": None if theta_bar is None else _flat(theta_bar),
            }
            for info, theta_bar in run
        ]
    )


def _flat(value: Any) -> list[float]:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        return [x for item in value for x in _flat(item)]
    # `tolist` reaches any device. It is not in the standard, which has DLPack in its place.
    numbers = value.tolist() if hasattr(value, "tolist") else np.from_dlpack(value)
    flat: list[float] = np.asarray(numbers, dtype=float).ravel().tolist()
    return flat


def read[T](path: str | os.PathLike[str], parse: Callable[[dict[str, Any]], T]) -> T:
    """Parse a trace file, or say what is wrong with it."""
    try:
        content = json.loads(Path(path).read_bytes())
        if not isinstance(content, dict):
            raise ValueError("it is not a JSON object")
        version = content["format"]
        if not isinstance(version, int):
            raise ValueError(f"its format is {version!r}, not a whole number")
        if version == FORMAT:
            return parse(content)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} is damaged or is not a trace: {cause}. Record it again, or reinstall asdm2 "
            "if it is a golden trace."
        ) from error
    raise ValueError(
        f"{path} has trace format {version!r}, and this version reads format {FORMAT}. "
        "Upgrade asdm2."
    )


def recording_in(content: dict[str, Any]) -> Recording:
    steps = content["steps"]
    if not isinstance(steps, list) or not steps:
        raise ValueError("it has no list of steps")
    for number, step in enumerate(steps, 1):
        theta_bar = step["theta_bar"]
        valid = {name: isinstance(step[name], bool) for name in FLAGS}
        valid |= {name: _is_number(step[name]) for name in SCALARS}
        valid["theta_bar"] = theta_bar is None or (
            isinstance(theta_bar, list) and all(map(_is_number, theta_bar))
        )
        for name, fine in valid.items():
            if not fine:
                raise ValueError(f"{name} of step {number} is {step[name]!r:.60}")
    return Recording(steps)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
