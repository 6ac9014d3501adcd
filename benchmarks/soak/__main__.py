"""Soak each CPU backend in bad batches and restarts, and rewrite the table in docs/soak.md."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from ..harness import command, jobs, settings, tables
from .measure import complaints, soak
from .trainers import TRAINERS

PAGE = Path(__file__).parents[2] / "docs" / "soak.md"
HEADER = "Setting, Backend, Bad batches, Skipped, Memory growth (MB), Loss, Undisturbed, Result"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    add = parser.add_argument
    add("--steps", type=command.positive, default=1_000_000, metavar="N", help="of each run")
    add("--jobs", type=command.positive, default=1, metavar="N", help="single-threaded workers (1)")
    add("--backends", nargs="+", choices=list(TRAINERS), default=list(TRAINERS))
    add("--ours", nargs="+", default=["default"], metavar="SETTING", help=settings.SYNTAX)
    add("--page", type=Path, default=PAGE, metavar="FILE", help="the page to rewrite")
    args = parser.parse_args(argv)
    try:
        ours = {setting.name: setting for setting in map(settings.parse, args.ours)}
        tables.fill(args.page.read_text("utf-8"), {"soak": ""})  # fail now, not in an hour
    except (OSError, ValueError) as error:
        parser.error(str(error))

    # One undisturbed run serves all backends, and JAX makes it fastest.
    reference = "jax" if "jax" in args.backends else args.backends[0]
    runs = [*product(ours, args.backends, [True]), *product(ours, [reference], [False])]
    results: dict[tuple[str, str, bool], dict[str, Any]] = {}
    plan = [
        jobs.Job(
            f"{name} on {backend}{'' if disturbed else ', undisturbed'}",
            partial(ours[name].run, soak, backend, ours[name].config, args.steps, disturbed),
            partial(results.__setitem__, (name, backend, disturbed)),
        )
        for name, backend, disturbed in runs
    ]
    jobs.run(lambda: plan, workers=args.jobs)

    rows = [
        [
            name,
            backend,
            *cells(results.get((name, backend, True)), results.get((name, reference, False))),
        ]
        for name, backend in product(ours, args.backends)
    ]
    caption = f"{args.steps:,} steps of each run, on {tables.machines(results.values())}."
    block = f"{tables.table(HEADER.split(', '), rows)}\n\n{caption}"
    print(block)
    args.page.write_text(tables.fill(args.page.read_text("utf-8"), {"soak": block}), "utf-8")
    return int(any(row[-1] != "passed" for row in rows))


def cells(run: dict[str, Any] | None, undisturbed: dict[str, Any] | None) -> list[str]:
    if run is None or undisturbed is None:
        return [*["-"] * 5, "raised an error"]
    return [
        f"{run['faults']:,}",
        f"{run['skipped']:,}",
        f"{run['growth']:.1f}",
        *(tables.number(x["loss"] / x["optimum"], 5) for x in (run, undisturbed)),
        ", ".join(complaints(run, undisturbed)) or "passed",
    ]


if __name__ == "__main__":
    sys.exit(main())
