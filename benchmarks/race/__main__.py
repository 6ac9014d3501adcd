"""Race settings of ASDM2 against today's optimizers. Stored results are not run again."""

import dataclasses
import sys
from collections.abc import Sequence
from functools import partial

from ..harness import command
from ..harness.datasets import fingerprint
from ..harness.settings import DEFAULT
from . import plan, report
from .hard_tasks import HARD_TASKS
from .results import Field, open_stores
from .standings import Standing, standing
from .tasks import TASKS

_KNOWN = TASKS | HARD_TASKS
_GROUPS = {
    "open": [name for name, task in TASKS.items() if not task.set_aside],
    "set-aside": [name for name, task in TASKS.items() if task.set_aside],
    "all": list(TASKS),
    "hard": list(HARD_TASKS),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run what is missing, print the standings, and return the exit status."""
    parser = command.parser("race", __doc__, seeds=5, ours=[DEFAULT])
    add = parser.add_argument
    add(
        "--tasks",
        nargs="+",
        choices=[*_GROUPS, *_KNOWN],
        default=["open"],
        help="tasks or groups of them (open); all is the race's nine, of which the set-aside "
        "ones only confirm a finished design",
    )
    add("--publish", action="store_true", help="keep our results for the docs, not as trials")
    add(
        "--timing",
        choices=["missing", "again", "none"],
        default="missing",
        help="which settings to time; with none, the speed-ups are in steps alone",
    )
    add("--chase-tuned", action="store_true", help="run on for the tuned peers' target as well")
    add(
        "--steps", type=command.positive, metavar="N", help="cut every task to N steps, for a check"
    )
    args = command.parse(parser, argv)

    names = dict.fromkeys(name for word in args.tasks for name in _GROUPS.get(word, [word]))
    tasks = [dataclasses.replace(_KNOWN[n], steps=args.steps or _KNOWN[n].steps) for n in names]
    paths = command.locate({task.dataset for task in tasks}, args.data)
    stores = open_stores(args.results, published=args.publish, device=args.device)
    heats = [
        plan.Heat(
            Field(task, task.edition(fingerprint(paths[task.dataset])), stores.peers),
            paths[task.dataset],
            args.ours,
            stores.ours,
            args.device,
            chase_tuned=args.chase_tuned,
            retime=args.timing == "again",
        )
        for task in tasks
    ]
    timed = args.timing != "none"
    status = command.execute(partial(plan.missing, heats, args.seeds, timed=timed), args)

    standings: dict[str, list[Standing]] = {}
    for heat in heats:
        for name, version in heat.versions().items():
            if entry := standing(heat.field, stores.ours, name, version, args.device, args.seeds):
                standings.setdefault(name, []).append(entry)
    for name, group in standings.items():
        print(f"\n{name}\n{report.by_task(group)}")
    if len(standings) > 1:
        print(f"\n{report.by_setting(standings)}")
    return status


if __name__ == "__main__":
    sys.exit(main())
