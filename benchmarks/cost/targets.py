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


def peak(results: Results, case: Update, *, with_state: bool = True) -> float | None:
    """Return the parameters, one gradient, the state and a step's scratch, over the parameters."""
    if case not in results:
        return None
    record = results[case]
    held = float(record["scratch"] + with_state * record["state"])
    return round(2 + held / (4 * case.size), 2)  # Rounding leaves out a step's few scalars.


def targets(results: Results, device: str) -> Iterator[Target]:
    """Yield a line for each target in each interface that it applies to."""

    def field(case: Case, name: str = "ours") -> float | None:
        return results.get(case, {}).get(name)

    def over(case: Case, top: str, bottom: str) -> float | None:
        return _ratio(field(case, top), field(case, bottom))

    arithmetic = {JAX: "ours", COMPILED: "arithmetic"}
    for name, part in arithmetic.items():
        value = over(Update(name, "diagonal", TYPICAL), part, "adamw")
        yield Target("Arithmetic of a plain diagonal step, in AdamW updates", name, value, 1.6)
    value = over(Update(COMPILED, "diagonal", TYPICAL), "ours", "adamw")
    yield Target("The same with swapping and packing", COMPILED, value, 3)
    for name, part in arithmetic.items():
        value = over(Update(name, "paper-n", TYPICAL), part, "adamw")
        yield Target("Arithmetic of a paper-n step, in AdamW updates", name, value, 7)

    runs = [case for case in cases.ordered(device) if isinstance(case, Whole)]
    for row, models, limit in (
        ("Whole step of the slower preset, in momentum steps", {cases.AUTOENCODER}, 4.5),
        ("Whole default step on the race's worst model, in AdamW steps", set(cases.TASKS), 1.5),
        ("The same on the worst other model", set(cases.OTHER_MODELS), 1.5),
    ):
        for name in cases.FRAMEWORKS:
            chosen = (case for case in runs if case.interface == name and case.model in models)
            yield Target(row, name, _worst([over(x, "ours", "baseline") for x in chosen]), limit)

    for name in cases.INTERFACES[device]:
        many, one = (field(Update(name, "diagonal", TYPICAL, count)) for count in (MANY, 1))
        yield Target(f"{MANY} tensors over one, diagonal, at 1e7", name, _ratio(many, one), 2)

    for name in arithmetic:
        small, large = (Update(name, "diagonal", size) for size in (TYPICAL, HUGE))
        yield Target("Time at 1e8 over 1e7", name, _ratio(field(large), field(small)), LINEAR)
        growth = _ratio(peak(results, large), peak(results, small))
        yield Target("Peak memory at 1e8 over 1e7", name, growth and 10 * growth, LINEAR)
        for setting in ("default", "diagonal", "paper-n"):
            value = peak(results, small._replace(setting=setting), with_state=False)
            yield Target(f"Peak beyond the state, {setting}, in parameters", name, value, 4)

    for given, call in ((True, "with `grad=`"), (False, "without it")):
        value = over(Compile(JAX, "default", 12, given), "ours", "baseline")
        yield Target(f"Compile time over AdamW's, {call}", JAX, value, 3)
