"""Rewrite the tables and plots of docs/benchmarks.md from the raw results."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from . import plots
from .classics import report as classics
from .harness import tables
from .harness.settings import DEFAULT
from .harness.store import RESULTS, Store
from .paper import report as paper
from .race import report as race
from .race import tiers
from .race.standings import published

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def main(argv: Sequence[str] | None = None) -> None:
    """Write the page and, in a folder beside it, its plots."""
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="DIR")
    parser.add_argument("--page", type=Path, default=PAGE, metavar="FILE")
    args = parser.parse_args(argv)
    if not any(args.results.glob("*.jsonl")):
        parser.error(f"{args.results} holds no results; run a benchmark first, or change --results")

    standings = {tier: published(args.results, tier, DEFAULT) for tier in tiers.SEEDS}
    paper_store = Store(args.results / paper.FILE)
    methods = classics.gather(Store(args.results / classics.FILE))
    blocks = paper.blocks(paper_store) | {"classics": classics.comparison(methods)}
    for tier, entries in standings.items():
        blocks |= race.blocks(tier, entries)
    args.page.write_text(tables.fill(args.page.read_text("utf-8"), blocks), "utf-8")

    folder = args.page.parent / "plots"
    folder.mkdir(exist_ok=True)
    for tier, entries in standings.items():
        plots.race(entries, folder / f"race-{tier}.png")
    plots.paper(paper.gather(paper_store.find()), folder / "paper.png")
    plots.classics(methods, folder / "classics.png")


if __name__ == "__main__":
    main()
