"""The tables of docs/cost.md."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from ..harness import tables
from ..harness.store import Record, Store
from . import cases
from .cases import (
    COMPILED,
    HUGE,
    INTERFACES,
    MANY,
    SETTINGS,
    SIZES,
    TYPICAL,
    Compile,
    Program,
    Update,
    Whole,
)
from .targets import Results, peak, targets

FILE = "cost.jsonl"
PAGE = Path(__file__).parents[2] / "docs" / "cost.md"

_KINDS = {kind.__name__: kind for kind in (Update, Whole, Compile, Program)}
_SIZE = {size: f"1e{len(str(size)) - 1}" for size in SIZES}


def newest(store: Store, device: str) -> Results:
    """Return the latest result of each case, whichever version of the code gave it."""
    results = {}
    for record in store.find(device=device):
        kind = _KINDS[record["key"]["kind"]]
        results[kind(*(record["key"][field] for field in kind._fields))] = record
    return results


def _two(value: float | None) -> str:
    return tables.number(value, 2)


def _ms(seconds: float) -> str:
    return tables.number(1e3 * seconds)


def _targets(results: Results, device: str) -> str:
    rows = (
        (row, where, tables.number(value), limit, "yes" if value <= limit else "**no**")
        if value is not None
        else (row, where, "-", limit, "not measured")
        for row, where, value, limit in targets(results, device)
    )
    return tables.table(["Target", "Where", "Measured", "At most", "Met"], rows)


def _whole(results: Results, device: str) -> str:
    header = ["Model", "Framework", "Setting", "Steps", "Step, ms", "Baseline, ms", "Ratio"]
    rows = [
        (case.model, case.interface, case.setting, case.steps, _ms(r["ours"]), _ms(r["baseline"]))
        + (tables.number(r["ours"] / r["baseline"]), _two(r["compile"]))
        for case, r in results.items()
        if isinstance(case, Whole)
    ]
    return tables.table([*header, "Compiling, s"], sorted(rows, key=lambda r: (r[2], r[1], r[0])))


def _grid(results: Results, device: str) -> str:
    columns = sorted([(TYPICAL, MANY), *((size, 1) for size in SIZES)])
    rows = []
    for interface, setting in itertools.product(INTERFACES[device], SETTINGS):
        found = [results.get(Update(interface, setting, *column)) for column in columns]
        if any(found):
            cells = (_two(r["ours"] / r["adamw"]) if r else "-" for r in found)
            rows.append([interface, setting, *cells])
    names = (_SIZE[size] + (f" in {MANY}" if tensors > 1 else "") for size, tensors in columns)
    return tables.table(["Interface", "Setting", *names], rows)


def _at(results: Results, device: str, size: int) -> Iterator[tuple[Update, Record]]:
    for interface, setting in itertools.product(INTERFACES[device], SETTINGS):
        if (case := Update(interface, setting, size)) in results:
            yield case, results[case]


def _programs(results: Results, device: str) -> str:
    header = ["Model", "Interface", "Steps", "Step, ms", "AdamW, ms", "Ratio", "Memory, ratio"]
    rows = [
        (case.model, case.interface, f"{case.untimed + 1} to {case.untimed + case.steps}")
        + (_ms(r["ours"]), _ms(r["baseline"]), tables.number(r["ours"] / r["baseline"]))
        + (tables.number(r["ours_peak"] / r["baseline_peak"]),)
        for case, r in results.items()
        if isinstance(case, Program)
    ]
    return tables.table(header, sorted(rows))


def _memory(results: Results, device: str) -> str:
    rows = []
    for case, r in _at(results, device, TYPICAL):
        huge = case._replace(size=HUGE)
        sizes = (r["state"] / (4 * case.size), peak(results, case), peak(results, huge))
        rows.append((case.interface, case.setting, *map(tables.number, sizes)))
    return tables.table(["Interface", "Setting", "State", "Peak at 1e7", "Peak at 1e8"], rows)


def _compiling(results: Results, device: str) -> str:
    rows = [
        (f"jax, transformer of {case.layers} layers", case.setting)
        + (_two(r["ours"]), _two(r["baseline"]))
        for case, r in results.items()
        if isinstance(case, Compile)
    ]
    rows += [
        (f"{COMPILED}, 1e7 in one tensor", case.setting, _two(r["compile"]), "-")
        for case, r in _at(results, device, TYPICAL)
        if case.interface == COMPILED
    ]
    return tables.table(["Step", "Setting", "ASDM2, s", "AdamW, s"], sorted(rows))


def _activity(results: Results, device: str) -> str:
    rows = [
        (case.interface, case.setting, case.tensors)
        + tuple(f"{r[name]:g}" if name in r else "-" for name in ("kernels", "launches", "reads"))
        for case, r in results.items()
        if isinstance(case, Update) and case.size == TYPICAL
    ]
    header = ["Interface", "Setting", "Tensors", "Kernels", "Launches", "Reads by the host"]
    return tables.table(header, sorted(rows))


_SECTIONS = {
    "Programs": _programs,
    "Whole steps": _whole,
    "The optimizer alone, in AdamW updates": _grid,
    "Memory, in multiples of the parameters": _memory,
    "Compilation": _compiling,
    "Against the project's targets": _targets,
}


def block(store: Store, device: str) -> str:
    """Return all tables for one device."""
    results = newest(store, device)
    if not results:
        return "Not measured."
    sections = dict(_SECTIONS)
    if device == "gpu":
        sections["What a step of 1e7 parameters asks of the device"] = _activity
    planned = cases.ordered(device)
    done = sum(case in results for case in planned)
    where = f"{tables.machines(results.values())}. {done} of {len(planned)} cases are measured."
    parts = (f"### {title}\n\n{make(results, device)}" for title, make in sections.items())
    return "\n\n".join([f"On {where}", *parts])


def write(store: Store, page: Path) -> None:
    """Rewrite the marked parts of the page."""
    blocks = {f"cost-{device}": block(store, device) for device in INTERFACES}
    page.write_text(tables.fill(page.read_text("utf-8"), blocks), "utf-8")
