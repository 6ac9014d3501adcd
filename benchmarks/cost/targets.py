"""What the project aims for, and the measurement that each aim rests on."""

from collections.abc import Iterator
from typing import NamedTuple

from ..harness.store import Record
from . import cases
from .cases import COMPILED, HUGE, JAX, MANY, TYPICAL, Case, Compile, Update, Whole

Results = dict[Case, Record]

LINEAR = 12  # Ten times the parameters, with a fifth allowed for noise and for leaving the cache.


class Target(NamedTuple):
    """`value` is None where a measurement that it needs is missing."""

    row: str
    where: str
    value: float | None
    limit: float


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return None if top is None or bottom is None else top / bottom


def _worst(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return max(known) if len(known) == len(values) else None


def peak(results: Results, case: Update) -> float | None:
    """Return the parameters, one gradient, the state and a step's scratch, over the parameters."""
    if case not in results:
        return None
    record = results[case]
    held = float(record["scratch"] + record["state"])
    return round(2 + held / (4 * case.size), 2)  # Rounding leaves out a step's few scalars.


def targets(results: Results, device: str) -> Iterator[Target]:
    """Yield a line for each target in each interface that it applies to."""

    def field(case: Case, name: str = "ours") -> float | None:
        return results.get(case, {}).get(name)

    def over(case: Case, top: str, bottom: str) -> float | None:
        return _ratio(field(case, top), field(case, bottom))

    for case in cases.PROGRAMS[device]:
        if device == "gpu":
            value = over(case, "ours", "baseline")
            yield Target(f"A step of {case.model}, in AdamW steps", case.interface, value, 1.1)
        elif case.model == "gpt-2":
            value = over(case, "ours_peak", "baseline_peak")
            yield Target("Peak memory in training GPT-2, over AdamW's", "torch", value, 1.3)

    runs = [case for case in cases.ordered(device) if isinstance(case, Whole)]
    for row, models in (
        ("Whole step on the small tier's worst model, in AdamW steps", set(cases.TASKS)),
        ("The same on the worst other model", set(cases.OTHER_MODELS)),
    ):
        for name in cases.FRAMEWORKS:
            chosen = (case for case in runs if case.interface == name and case.model in models)
            yield Target(row, name, _worst([over(x, "ours", "baseline") for x in chosen]), 1.5)

    for name in cases.INTERFACES[device]:
        many, one = (field(Update(name, "default", TYPICAL, count)) for count in (MANY, 1))
        yield Target(f"{MANY} tensors over one, at 1e7", name, _ratio(many, one), 2)

    for name in (JAX, COMPILED):
        small, large = (Update(name, "default", size) for size in (TYPICAL, HUGE))
        yield Target("Time at 1e8 over 1e7", name, _ratio(field(large), field(small)), LINEAR)
        growth = _ratio(peak(results, large), peak(results, small))
        yield Target("Peak memory at 1e8 over 1e7", name, growth and 10 * growth, LINEAR)

    value = over(Compile(JAX, "default", 12), "ours", "baseline")
    yield Target("Compile time of a transformer, over AdamW's", JAX, value, 3)
