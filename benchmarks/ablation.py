"""Halve and double each of the default's constants, and rewrite the table in docs/default.md."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from .harness import command, settings, tables
from .harness.datasets import fingerprint
from .harness.jobs import Job
from .harness.settings import DEFAULT, Setting
from .harness.store import Record, Store
from .race import measure, score, tiers
from .race.results import UNTUNED, Field, open_stores, target
from .race.task import Task

PAGE = Path(__file__).parents[1] / "docs" / "default.md"
TASKS = ["transformer"]  # A run of it takes seconds.
_BELOW_ONE = "MOMENTUM", "STEADY", "KEPT"


def variants(base: Setting) -> dict[str, list[Setting]]:
    """Return each constant's row: the setting with it halved, and with it doubled."""

    def scaled(name: str, factor: float) -> Setting:
        usual = getattr(settings.CONSTANTS[name], name)
        value = 1 - (1 - usual) * factor if name in _BELOW_ONE else usual * factor
        return base._replace(name=f"{name}={value:.3g}", constants=((name, value),))

    names = [name for name in settings.CONSTANTS if name != "USUAL_RATE"]
    return {"unchanged": [base]} | {name: [scaled(name, 0.5), scaled(name, 2)] for name in names}


def curve(task: Task, path: Path, setting: Setting, level: float) -> Record:
    """Run until the held-out loss has met `level`, or for the task's steps."""
    run, batches = measure.start(task, path, setting.config, 0, "cpu")
    steps, losses = [0], [run.evaluate()["held_out"]]
    for step in task.checkpoints():
        if losses[-1] > level and step <= task.steps:
            run.advance(batches.draw(step - steps[-1]))
            steps.append(step)
            losses.append(run.evaluate()["held_out"])
    return {"steps": steps, "held_out": losses}


def main(argv: Sequence[str] | None = None) -> int:
    """Run what is missing, rewrite the table, and return the exit status."""
    parser = command.parser("ablation", __doc__, seeds=1, ours=[DEFAULT])
    known = tiers.tasks("real", "cpu") | tiers.tasks("small", "cpu")
    choices = [name for name, task in known.items() if not task.set_aside]
    parser.add_argument("--tasks", nargs="+", choices=choices, default=TASKS, metavar="TASK")
    parser.add_argument("--page", type=Path, default=PAGE, metavar="FILE")
    args = command.parse(parser, argv)
    if (args.seeds, args.device, len(args.ours)) != (1, "cpu", 1):
        parser.error("an ablation takes one setting, on a CPU and on the first seed")
    tasks = [known[name] for name in args.tasks]
    paths = command.locate({task.dataset for task in tasks}, args.data)
    store, rows, fields = Store(args.results / "ablation.jsonl"), variants(args.ours[0]), []
    for task in tasks:
        peers = open_stores(args.results, task.tier, published=False).peers
        fields.append(Field(task, task.edition(fingerprint(paths[task.dataset])), peers))
        if not fields[-1].groups(0):
            parser.error(f"the peers have not run on this data; race {task.name} first")

    def key(field: Field, setting: Setting) -> Record:
        return field.key(setting=setting.name, version=setting.version(field.task.framework))

    runs = [(x, field, key(field, x)) for field in fields for row in rows.values() for x in row]

    def plan() -> Iterator[Job]:
        for setting, field, own in runs:
            if store.get(own) is None:
                task, level = field.task, target(field.groups(0)[UNTUNED].values())
                work = partial(setting.run, curve, task, paths[task.dataset], setting, level)
                yield Job(f"{task.name}, {setting.name}", work, partial(store.add, own))

    def figure(field: Field, setting: Setting) -> str:
        ours, rivals = store.get(key(field, setting)), field.groups(0)[UNTUNED]
        return tables.number(
            ours and score.speed_up(ours, rivals, field.task.steps, score.IN_STEPS)
        )

    status = command.execute(plan, args)
    cells = [
        [name, *(", ".join(figure(field, x) for x in row) for field in fields)]
        for name, row in rows.items()
    ]
    block = tables.table(["Constant", *args.tasks], cells)
    args.page.write_text(tables.fill(args.page.read_text("utf-8"), {"ablation": block}), "utf-8")
    return status


if __name__ == "__main__":
    sys.exit(main())
