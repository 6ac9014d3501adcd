"""The race's tables. Each takes one setting's standings, a task at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from ..harness.store import Record
from ..harness.tables import machines, number, span, table
from . import peers
from .results import GROUPS, TUNED, UNTUNED, lowest
from .score import RUNNING_TIME, STEPS, TIME
from .standings import Standing, geometric_mean

Standings = Mapping[str, Sequence[Standing]]  # By setting.

# Each heading of the summary, with its measure and the losses of ours that it judges.
_FIGURES = {
    "Time": (TIME, "held_out"),
    "Time without start-up": (RUNNING_TIME, "held_out"),
    "Steps": (STEPS, "held_out"),
    "`averaged`: time": (TIME, "averaged"),
    "`averaged`: steps": (STEPS, "averaged"),
}


def _label(entry: Standing) -> str:
    return entry.field.task.name + (" †" if entry.field.task.set_aside else "")


def _by_task(entries: Iterable[Standing], cells: Callable[[Standing], Mapping[str, object]]) -> str:
    """Tabulate each task's cells under their headings. A dash stands for a cell that it lacks."""
    rows = {_label(entry): cells(entry) for entry in entries}
    fullest_first = sorted(rows.values(), key=len, reverse=True)
    headings = list(dict.fromkeys(heading for row in fullest_first for heading in row))
    filled = ([label, *(row.get(name, "-") for name in headings)] for label, row in rows.items())
    return table(["Task", *headings], filled)


def _mean_and_worst(entries: Sequence[Standing], group: str, measure: str, losses: str) -> str:
    values = {entry.field.task.name: entry.speed_up(group, measure, losses) for entry in entries}
    if (mean := geometric_mean(values.values())) is None:
        return number(None)
    worst = min(values, key=values.__getitem__)
    return f"**{number(mean)}** ({worst} {number(values[worst], 2)})"


def _misses(entries: Sequence[Standing], group: str) -> str:
    runs = sum(len(entry.seeds) for entry in entries)
    return f"{sum(entry.misses(group) for entry in entries)}/{runs}"


def summary(entries: Sequence[Standing]) -> str:
    """Tabulate the mean speed-ups with their worst tasks, and again for those set aside."""
    parts = {"": entries}
    if 0 < len(aside := [e for e in entries if e.field.task.set_aside]) < len(entries):
        parts[", † alone"] = aside
    rows = (
        [
            group + suffix,
            *(_mean_and_worst(part, group, *figure) for figure in _FIGURES.values()),
            _misses(part, group),
        ]
        for suffix, part in parts.items()
        for group in GROUPS
    )
    return table(["Speed-up over", *_FIGURES, "Misses"], rows)


def speed_ups(entries: Sequence[Standing]) -> str:
    """Tabulate each task's speed-ups, in time and in steps, and what our run costs."""

    def against(entry: Standing, group: str) -> str:
        figures = ", ".join(number(entry.speed_up(group, measure)) for measure in (TIME, STEPS))
        return figures + (f" ({_misses([entry], group)} missed)" if entry.misses(group) else "")

    def cells(entry: Standing) -> dict[str, str]:
        return {f"Over {group}": against(entry, group) for group in GROUPS} | {
            "Worst seed": number(min(entry.speed_ups(UNTUNED, STEPS))),
            "Diverged": str(entry.diverged()),
            "Cost of a run": ", ".join(number(entry.cost(x)) for x in (TIME, RUNNING_TIME)),
            "State": number(entry.state(), 2),
        }

    return _by_task(entries, cells)


def _loss_cells(entry: Standing) -> dict[str, str]:
    def mean(curves: Iterable[Record], name: str = "held_out") -> float | None:
        return geometric_mean(lowest(curve, name, entry.field.task.steps) for curve in curves)

    ours = [seed.ours for seed in entry.seeds]
    columns = {"ASDM2": (ours, "")}
    for group in UNTUNED, TUNED:
        for peer in entry.seeds[0].groups[group]:
            heading = f"tuned {peer.name}" if group == TUNED else str(peer)
            rate = f" at {peer.rate:g}" if group == TUNED else ""
            columns[heading] = [seed.groups[group][peer] for seed in entry.seeds], rate
    best = min(mean(curves) for curves, _ in columns.values())
    cells = {"ASDM2": "", "`averaged`": number(mean(ours, "averaged"))}
    for heading, (curves, rate) in columns.items():
        held_out = number(mean(curves))
        marked = f"**{held_out}**" if mean(curves) == best else held_out
        cells[heading] = f"{marked} ({number(mean(curves, 'train'))}){rate}"
    return cells


def losses(entries: Sequence[Standing]) -> str:
    """Tabulate everyone's lowest held-out loss in the task's steps, and lowest training loss."""
    return _by_task(entries, _loss_cells)


def peer_costs(entries: Sequence[Standing]) -> str:
    """Tabulate the peers' steps over AdamW's, and the seconds of starting up."""

    def cells(entry: Standing) -> dict[str, str]:
        times = entry.timed()["times"]
        rivals = dict(times["peers"])
        adamw = rivals.pop(peers.ADAMW)
        # Start-up is a difference of two times, which noise can take below zero.
        start_up = ", ".join(f"{max(0, x):.1f}" for x in (adamw["start_up"], times["start_up"][-1]))
        steps = {name: number(own["step"] / adamw["step"]) for name, own in rivals.items()}
        return {"Start-up, s: AdamW, ASDM2": start_up} | steps

    return _by_task(filter(Standing.timed, entries), cells)


def tasks(entries: Sequence[Standing]) -> str:
    """Tabulate what the tasks are."""

    def cells(entry: Standing) -> dict[str, object]:
        task, timed = entry.field.task, entry.timed()
        seconds = timed and task.steps * timed["times"]["peers"][peers.ADAMW]["step"]
        return {
            "Framework": task.framework,
            "Model and data": task.summary,
            "Trained parameters": number(entry.seeds[0].ours["parameters"]),
            "Batch": task.batch,
            "Steps": f"{task.steps:,}",
            "AdamW's steps, s": number(seconds, 2),
        }

    return _by_task(entries, cells)


def by_setting(standings: Standings) -> str:
    """Compare settings in steps, on the tasks and seeds that all of them have run."""
    counts = [{e.field.task.name: len(e.seeds) for e in entries} for entries in standings.values()]
    shared = [task for task in counts[0] if all(task in count for count in counts)]
    if not shared:
        return "These settings have no task in common."
    seeds = min(count[task] for count in counts for task in shared)
    rows = []
    for entries in standings.values():
        kept = [e._replace(seeds=e.seeds[:seeds]) for e in entries if e.field.task.name in shared]
        rows.append([
            f"`{kept[0].seeds[0].ours['spec']}`",
            *(_mean_and_worst(kept, group, STEPS, "held_out") for group in GROUPS),
            *(number(entry.speed_up(UNTUNED, STEPS)) for entry in kept),
        ])  # fmt: skip
    comparison = table(["Setting", *(f"Over {group}" for group in GROUPS), *shared], rows)
    return f"Speed-ups in steps; by task, over {UNTUNED}. Seeds: {seeds}.\n\n{comparison}"


def conditions(entries: Sequence[Standing]) -> str:
    """Say on how many seeds and on what machine our runs were made."""
    curves = [seed.ours for entry in entries for seed in entry.seeds]
    return f"Seeds: {span([len(entry.seeds) for entry in entries])}, on {machines(curves)}."


def blocks(tier: str, entries: Sequence[Standing]) -> dict[str, str]:
    """Return a tier's parts of the docs page, by marker."""
    parts: dict[str, Callable[[Sequence[Standing]], str]] = {
        "summary": lambda entries: f"{summary(entries)}\n\n{conditions(entries)}",
        "tasks": tasks,
        "speed-ups": speed_ups,
        "losses": losses,
        "costs": peer_costs,
    }
    return {
        f"{tier}-{name}": part(entries) if entries else "None has been published."
        for name, part in parts.items()
    }
