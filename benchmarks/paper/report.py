"""The paper's Tables III and IV, beside ours."""

import statistics
from collections import Counter
from collections.abc import Iterable

import numpy as np

from ..harness.store import Record, Store, loss_of
from ..harness.tables import machines, number, span, table
from .published import AUTOENCODERS, CLASSIFIERS, LOSSES, METHODS, MIDWAY, PRESETS, PROBLEMS

FILE = "paper.jsonl"
TOLERANCE = 1.1  # A reproduction is at most this many times Table III.

Cells = dict[str, dict[str, list[Record]]]  # Runs by problem and column.

_PEERS = [f"{method}/{setting}" for method in METHODS for setting in "do"]


def gather(records: Iterable[Record]) -> Cells:
    """Keep each problem's most common length and data, and each column's newest version."""
    listed, cells = list(records), {}
    for problem in PROBLEMS:
        runs = [run for run in listed if run["key"]["problem"] == problem]
        protocols = [(run["key"]["steps"], run["key"]["data"]) for run in runs]
        for protocol, _ in Counter(reversed(protocols)).most_common(1):
            runs = [run for run, own in zip(runs, protocols, strict=True) if own == protocol]
            newest = {run["key"]["column"]: run["key"]["version"] for run in runs}
            cells[problem] = {
                column: [
                    r for r in runs if (r["key"]["column"], r["key"]["version"]) == (column, v)
                ]
                for column, v in newest.items()
            }
    return cells


def mean_loss(runs: list[Record]) -> float:
    """Return the mean final loss; infinity if a run diverged."""
    return statistics.fmean(loss_of(run["loss"]) for run in runs)


def _runs(cells: Cells) -> list[Record]:
    return [run for columns in cells.values() for runs in columns.values() for run in runs]


def _differences(problem: str, cells: Cells) -> list[str]:
    """List how a problem's runs fall short of the paper's protocol."""
    run, whole = _runs({problem: cells[problem]})[0], PROBLEMS[problem]
    amounts = {"rows": (run["rows"], whole.rows), "steps": (run["key"]["steps"], whole.steps)}
    return [f"{own:,} of {full:,} {unit}" for unit, (own, full) in amounts.items() if own != full]


def comparable(cells: Cells) -> Cells:
    """Keep the classifiers that ran on their whole data at their whole length."""
    return {p: cells[p] for p in cells if p in CLASSIFIERS and not _differences(p, cells)}


def _label(problem: str, cells: Cells) -> str:
    differences = "; ".join(_differences(problem, cells))
    return f"{problem} ({differences})" if differences else problem


def _beside(ours: str, published: float | None) -> str:
    return ours if published is None else f"{ours} [{published:g}]"


def losses(cells: Cells) -> str:
    """Tabulate the mean final losses, with Table III's in brackets."""
    present = {column for columns in cells.values() for column in columns}
    header = sorted(present - set(_PEERS)) + [column for column in _PEERS if column in present]
    rows = []
    for problem, columns in cells.items():
        seeds = span([len(runs) for runs in columns.values()])
        means = {column: mean_loss(runs) for column, runs in columns.items()}
        shown = {column: number(mean) for column, mean in means.items()}
        best = min(means, key=means.__getitem__)
        shown[best] = f"**{shown[best]}**"
        figures = (_beside(shown.get(c, "-"), LOSSES[problem].get(c)) for c in header)
        rows.append([_label(problem, cells), seeds, *figures])
    return table(["Problem", "Seeds", *header], rows)


def _verdict(cells: Cells) -> str:
    """Say how far our presets are from Table III, and how any other setting of ours compares."""
    full = comparable(cells)
    ratios = {
        f"`{column}` on {problem}": mean_loss(runs) / LOSSES[problem][column]
        for problem, columns in full.items()
        for column, runs in columns.items()
        if column in PRESETS
    }
    if not ratios:
        return "No preset has run on a whole problem."
    above = [f"{name} ({ratio:.2f})" for name, ratio in ratios.items() if ratio > TOLERANCE]
    lines = [
        f"On the {len(full)} classifiers with their whole data, the presets' mean losses are "
        f"{min(ratios.values()):.2f} to {max(ratios.values()):.2f} times Table III's. "
        f"More than 10% above it: {', '.join(above) or 'none'}."
    ]
    for column in sorted({c for columns in full.values() for c in columns} - {*PRESETS, *_PEERS}):
        over = {
            problem: mean_loss(columns[column]) / min(LOSSES[problem][c] for c in PRESETS)
            for problem, columns in full.items()
            if column in columns
        }
        behind = [f"{problem} ({ratio:.3f})" for problem, ratio in over.items() if ratio > 1]
        lines.append(
            f"`{column}` is at or below Table III's better ASDM2 column on "
            f"{len(over) - len(behind)} of {len(over)}. Above it: {', '.join(behind) or 'none'}."
        )
    return "\n\n".join(lines)


def _midway(cells: Cells) -> str:
    rows = []
    for problem, columns in cells.items():
        row = [problem + ("*" if _differences(problem, cells) else "")]
        for preset in PRESETS:
            readings = np.array([run["midway"] for run in columns.get(preset, [])], float)
            means = readings.mean(axis=0) if len(readings) else [None] * 4
            shown = map(number, means, (2, 2, 4, 4))
            row += map(_beside, shown, MIDWAY[problem][preset])
        rows.append(row)
    return table(["Problem", *(f"/{v} {symbol}" for v in "bn" for symbol in "βλγμ")], rows)


def blocks(store: Store) -> dict[str, str]:
    """Return the paper's parts of the docs page, by marker."""
    cells = gather(store.find())

    def section(problems: Iterable[str]) -> str:
        part = {problem: cells[problem] for problem in problems if problem in cells}
        if not part:
            return "None has been run."
        return f"{losses(part)}\n\nMeasured on {machines(_runs(part))}."

    return {
        "paper-verdict": _verdict(cells),
        "paper-classifiers": section(CLASSIFIERS),
        "paper-autoencoders": section(AUTOENCODERS),
        "paper-midway": _midway(cells),
    }
