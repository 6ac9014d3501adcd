"""Rewrite the tables and plots of docs/benchmarks.md from the raw results."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from . import plots
from .classics import report as classics
from .harness import tables
from .harness.store import RESULTS, Store
from .paper import report as paper
from .race import report as race
from .race.hard_tasks import HARD_TASKS
from .race.results import Field, open_stores
from .race.standings import Standing, published
from .race.tasks import TASKS

_PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def _race(results: Path, device: str) -> tuple[list[Field], dict[str, list[Standing]]]:
    """Return the newest edition of each task at its whole length, and our standings on it."""
    stores = open_stores(results, published=True, device=device)
    fields = []
    for task in (TASKS | HARD_TASKS).values():
        editions = [run["key"]["edition"] for run in stores.peers.find(task=task.name)]
        current = [edition for edition in editions if edition.startswith(task.edition(""))]
        fields += [Field(task, edition, stores.peers) for edition in current[-1:]]
    standings: dict[str, list[Standing]] = {}
    for field in fields:
        for name, entry in published(field, stores.ours).items():
            standings.setdefault(name, []).append(entry)
    return fields, standings


def main(argv: Sequence[str] | None = None) -> None:
    """Write the page and, in a folder beside it, its plots."""
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS, metavar="DIR")
    parser.add_argument("--page", type=Path, default=_PAGE, metavar="FILE")
    args = parser.parse_args(argv)
    if not any(args.results.glob("*.jsonl")):
        parser.error(f"{args.results} holds no results; run a benchmark first, or change --results")

    fields, standings = _race(args.results, "cpu")
    paper_store = Store(args.results / paper.FILE)
    methods = classics.gather(Store(args.results / classics.FILE))
    blocks = race.blocks(fields, standings) | paper.blocks(paper_store)
    blocks["race-gpu"] = race.results(_race(args.results, "gpu")[1])
    blocks["classics"] = classics.comparison(methods)
    args.page.write_text(tables.fill(args.page.read_text("utf-8"), blocks), "utf-8")

    folder = args.page.parent / "plots"
    folder.mkdir(exist_ok=True)
    plots.race(race.unchanged(race.among(standings, TASKS)), folder / "race.png")
    plots.paper(paper.gather(paper_store.find()), folder / "paper.png")
    plots.classics(methods, folder / "classics.png")


if __name__ == "__main__":
    main()
