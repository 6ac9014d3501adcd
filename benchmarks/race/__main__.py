"""Race settings of ASDM2 against today's optimizers. Stored results are not run again."""

import dataclasses
import os
import sys
import tempfile
from collections.abc import Sequence
from functools import partial

from ..harness import command
from ..harness.datasets import fingerprint
from ..harness.settings import DEFAULT
from . import plan, report, tiers
from .results import Field, open_stores
from .standings import Standing, standing


def main(argv: Sequence[str] | None = None) -> int:
    """Run what is missing, print the standings, and return the exit status."""
    parser = command.parser("race", __doc__, seeds=None, ours=[DEFAULT])
    add = parser.add_argument
    add(
        "--tier",
        choices=tiers.SEEDS,
        default="small",
        help="tasks of seconds, on 5 seeds (small), or of minutes, on 3",
    )
    add(
        "--tasks",
        nargs="+",
        metavar="TASK",
        help="tasks, or the groups open, set-aside, all, hard (small tier) and quick (real); "
        "by default open, or all with --publish",
    )
    add("--publish", action="store_true", help="keep our results for the docs, not as trials")
    add(
        "--timing",
        choices=["missing", "again", "none"],
        default="missing",
        help="which settings to time; with none, the speed-ups are in steps alone",
    )
    add(
        "--steps", type=command.positive, metavar="N", help="cut every task to N steps, for a check"
    )
    args = command.parse(parser, argv)
    seeds = args.seeds or tiers.SEEDS[args.tier]
    try:
        words = args.tasks or ["all" if args.publish else "open"]
        tasks = tiers.choose(args.tier, args.device, words)
    except ValueError as error:
        parser.error(str(error))
    if not args.publish and (aside := [task.name for task in tasks if task.set_aside]):
        parser.error(
            f"{aside[0]} is set aside, so that no design is fitted to it. Leave it out, or add "
            "--publish if the design is finished."
        )

    tasks = [dataclasses.replace(task, steps=args.steps or task.steps) for task in tasks]
    paths = command.locate({task.dataset for task in tasks}, args.data)
    stores = open_stores(args.results, args.tier, published=args.publish)
    heats = [
        plan.Heat(
            Field(task, task.edition(fingerprint(paths[task.dataset])), stores.peers),
            paths[task.dataset],
            args.ours,
            stores.ours,
            args.device,
            args.timing,
        )
        for task in tasks
    ]
    with tempfile.TemporaryDirectory() as empty:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = empty  # A first run finds nothing compiled.
        status = command.execute(partial(plan.missing, heats, seeds), args)

    standings: dict[str, list[Standing]] = {}
    for heat in heats:
        for name, version in heat.versions.items():
            if entry := standing(heat.field, stores.ours, name, version, args.device, seeds):
                standings.setdefault(name, []).append(entry)
    for name, entries in standings.items():
        parts = report.losses, report.speed_ups, report.summary, report.conditions
        print(f"\n{name}", *(part(entries) for part in parts), sep="\n\n")
    if len(standings) > 1:
        print(f"\n{report.by_setting(standings)}")
    return status


if __name__ == "__main__":
    sys.exit(main())
