"""Measure the time, peak memory and compile time of a step, and rewrite docs/cost.md."""

import argparse
import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from ..harness import command, settings
from ..harness.jobs import Job
from ..harness.store import RESULTS, Store
from . import cases, report
from .cases import HUGE, SETTINGS, TASKS, Case, Whole
from .measure import measure


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.cost", description=__doc__)
    add, positive = parser.add_argument, command.positive
    add("--device", choices=list(cases.INTERFACES), default="cpu")
    add("--jobs", type=positive, default=1, metavar="N", help="single-threaded workers (1)")
    add("--budget", type=positive, metavar="SECONDS", help="stop then; the next call resumes")
    add("--only", default="", metavar="REGEX", help="just the cases whose names match")
    add("--largest", type=float, default=HUGE, metavar="SIZE", help="most parameters (1e8)")
    add("--steps", type=positive, default=cases.STEPS, metavar="N", help="of a whole run (1000)")
    add("--no-profiler", action="store_true", help="count no kernels, where a driver forbids it")
    add("--list", action="store_true", help="print the cases that are left, and stop")
    add("--tables", action="store_true", help="only rewrite the page from the raw results")
    add("--data", type=Path, metavar="DIR", help="read the data from DIR instead of downloading it")
    add("--results", type=Path, default=RESULTS, metavar="DIR", help="where raw results are kept")
    add("--page", type=Path, default=report.PAGE, metavar="FILE")
    return parser


def _dataset(case: Case) -> str | None:
    return TASKS[case.model].dataset if isinstance(case, Whole) and case.model in TASKS else None


def main(argv: Sequence[str] | None = None) -> int:
    """Run the cases that have no result from this version of the code."""
    parser = _parser()
    args = parser.parse_args(argv)
    sizes = [size for size in cases.SIZES if size <= args.largest]
    try:
        wanted = re.compile(args.only).search
    except re.error as error:
        parser.error(f"--only is not a regular expression: {error}")
    chosen = [x for x in cases.ordered(args.device, args.steps, sizes) if wanted(cases.name_of(x))]
    if not chosen:
        parser.error(f"no case matches {args.only!r}; --list alone shows their names")
    if not args.page.is_file():
        parser.error(f"{args.page} does not exist; copy docs/cost.md there")

    store = Store(args.results / report.FILE)
    keys = {
        case: cases.key_of(case, args.device)
        | {"version": settings.version(SETTINGS[case.setting], case.interface.partition("-")[0])}
        for case in chosen
    }

    def left() -> list[Case]:
        return [] if args.tables else [case for case in chosen if store.get(keys[case]) is None]

    if args.list:
        print(*map(cases.name_of, left()), sep="\n")
        return 0
    paths = command.locate(filter(None, set(map(_dataset, left()))), args.data)

    def plan() -> Iterator[Job]:
        for case in left():
            path = paths.get(_dataset(case) or "")
            work = partial(measure, case, path, args.device, profile=not args.no_profiler)
            yield Job(cases.name_of(case), work, partial(store.add, keys[case]))

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # PyTorch's profiler announces every use.
    try:
        return command.execute(plan, args)
    finally:
        report.write(store, args.page)
        print(f"Wrote {args.page}")


if __name__ == "__main__":
    sys.exit(main())
