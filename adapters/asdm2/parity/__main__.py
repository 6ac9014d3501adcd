"""Replay the golden traces on every installed backend, or compare two recorded runs."""

import argparse
import json
import math
import sys
import traceback
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ._backends import BACKENDS, Target
from ._cases import FOLDER, Trace, golden_traces
from ._compare import TOLERANCES, Difference, Mismatch, check, compare
from ._recording import Recording

Row = dict[str, Any]
_LINE = "{backend:<17}{device:<9}{dtype:<9}{error:<13}{tolerance:<11}{result:<9}{detail}"


def main(argv: Sequence[str] | None = None) -> int:
    """The exit status: 1 if anything differs or fails, 2 for unusable arguments or files."""
    parser = argparse.ArgumentParser("python -m asdm2.parity", description=__doc__)
    add = parser.add_argument
    add("--backend", choices=list(BACKENDS), action="append", help="only this one; may repeat")
    add("--dtype", choices=list(TOLERANCES), action="append", help="only this one; may repeat")
    add("--traces", type=Path, default=FOLDER, metavar="DIR", help="other golden traces")
    add("--json", type=Path, metavar="FILE", help="also write the table there")
    add("--compare", type=Path, nargs=2, metavar=("GOT", "EXPECTED"), help="two recordings")
    add("--tolerance", type=float, help="for --compare (1e-9)")
    args = parser.parse_args(argv)
    if args.tolerance is not None and not args.compare:
        parser.error("--tolerance goes with --compare; the golden traces have their own")
    if missing := [name for name in args.backend or () if not _is_installed(name)]:
        parser.error(f"{missing[0]} is not installed; install it, or leave --backend out")
    try:
        if args.compare:
            tolerance = TOLERANCES["float64"] if args.tolerance is None else args.tolerance
            pending = iter([_compared(args.compare, tolerance)])
        else:
            pending = _replayed(args.backend, args.dtype, golden_traces(args.traces))
        print(_LINE.format_map(_HEADER))
        rows = [_printed(row) for row in pending]
        if args.json:
            args.json.write_text(json.dumps(rows, indent=2) + "\n", encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.exit(2, f"{error}\n")
    return int(any(row["result"] == "FAILED" for row in rows))


def _is_installed(backend: str) -> bool:
    return all(map(find_spec, BACKENDS[backend].modules))


def _compared(paths: Sequence[Path], tolerance: float) -> Row:
    got, expected = map(Recording.load, paths)
    try:
        return _row("recording", tolerance=tolerance, found=compare(got, expected, tolerance))
    except Mismatch as mismatch:
        return _row("recording", tolerance=tolerance, found=mismatch)


def _replayed(
    names: list[str] | None, dtypes: list[str] | None, traces: list[Trace]
) -> Iterator[Row]:
    for name in names or BACKENDS:
        if not _is_installed(name):
            yield _row(name, found="not installed")
            continue
        # One broken backend must not hide the results of the others.
        try:
            targets = BACKENDS[name].targets()
        except Exception as error:
            yield _row(name, found=error)
            continue
        if not targets:
            yield _row(name, found="no GPU")
        for target in targets:
            for dtype in target.dtypes:
                if not dtypes or dtype in dtypes:
                    found = _checked(target, dtype, traces)
                    yield _row(name, target.device, dtype, TOLERANCES[dtype], found=found)


def _checked(target: Target, dtype: str, traces: list[Trace]) -> Difference | Exception:
    traces = [x for x in traces if target.presets or x.problem["config"]["tuner"] == "slope"]
    try:
        return check(target.replay, dtypes=[dtype], traces=traces)
    except Exception as error:
        return error


def _row(
    backend: str,
    device: str | None = None,
    dtype: str | None = None,
    tolerance: float | None = None,
    *,
    found: Difference | Exception | str,
) -> Row:
    row: Row = dict.fromkeys([*_HEADER, "trace", "step", "field"])
    row |= {"backend": backend, "device": device, "dtype": dtype, "tolerance": tolerance}
    if isinstance(found, str):
        return row | {"result": "skipped", "detail": found}
    if isinstance(found, Difference):
        where, result, detail = found, "ok", f"at {found.place()}"
    elif isinstance(found, Mismatch):
        where, result, detail = found.first, "FAILED", str(found)
    else:
        traceback.print_exception(found)
        return row | {"result": "FAILED", "detail": f"{type(found).__name__}: {found}"}
    row |= {"result": result, "detail": detail, "error": where.error}
    if not math.isfinite(where.error):
        row["error"] = None  # JSON has no infinity
    return row | {"trace": where.trace, "step": where.step, "field": where.field}


def _printed(row: Row) -> Row:
    cells = {key: f"{x:.1e}" if isinstance(x, float) else x or "-" for key, x in row.items()}
    print(_LINE.format_map(cells), flush=True)
    return row


_HEADER = {
    "backend": "backend",
    "device": "device",
    "dtype": "dtype",
    "error": "worst error",
    "tolerance": "tolerance",
    "result": "result",
    "detail": "detail",
}

if __name__ == "__main__":
    sys.exit(main())
