"""The race's tables."""

import statistics
from collections.abc import Container, Iterable, Mapping, Sequence

from ..harness.settings import DEFAULT
from ..harness.store import Record
from ..harness.tables import machines, number, span, table
from . import peers
from .hard_tasks import HARD_TASKS
from .results import Field, final_loss
from .score import best_held_out
from .standings import Standing, geometric_mean
from .tasks import TASKS

Standings = Mapping[str, Sequence[Standing]]  # By setting.

_NOTHING = "None has been published."
_PEERS = peers.UNTUNED["torch"] + peers.TUNED["torch"]
_FIGURES = [
    "Speed-up in time", "In steps", "Misses", "Cost of a step", "Worst final loss / Adam's",
    "Held-out / untuned", "Loss / tuned AdamW's", "Over tuned: time, steps", "Not reached",
    "Held-out / tuned", "State",
]  # fmt: skip


def _label(field: Field) -> str:
    return field.task.name + (" †" if field.task.set_aside else "")


def _lowest(values: Iterable[float | None]) -> float | None:
    return min((value for value in values if value is not None), default=None)


def _figures(group: Sequence[Standing]) -> list[str]:
    """Return the cells under `_FIGURES`: geometric means over tasks, or worst cases."""
    runs = sum(len(entry.scores) for entry in group)

    def speed_up(rivals: str, measure: str) -> str:
        return number(geometric_mean(entry.speed_up(rivals, measure) for entry in group))

    def ratio(name: str) -> str:
        return number(geometric_mean(entry.ratio(name) for entry in group))

    def misses(rivals: str) -> str:
        return f"{sum(entry.misses(rivals) for entry in group)}/{runs}"

    over_adamw = ratio("over_tuned_adamw")
    if len(group) > 1 and over_adamw != number(None):
        ratios = [entry.ratio("over_tuned_adamw") for entry in group]
        over_adamw += f" (≤ 1 on {sum(r is not None and r <= 1 for r in ratios)}/{len(group)})"
    return [
        speed_up("untuned", "time"),
        speed_up("untuned", "steps"),
        misses("untuned"),
        number(geometric_mean(entry.cost() for entry in group)),
        number(max(entry.worst_over_adam() for entry in group)),
        ratio("held_out_over_untuned"),
        over_adamw,
        f"{speed_up('tuned', 'time')}, {speed_up('tuned', 'steps')}",
        misses("tuned"),
        ratio("held_out_over_tuned"),
        number(max(entry.state() for entry in group)),
    ]


def _row(label: str, group: Sequence[Standing]) -> list[str]:
    measure = "time" if all(entry.timing for entry in group) else "steps"
    runs = (getattr(score.untuned, measure) for entry in group for score in entry.scores)
    return [label, *_figures(group), f"{number(_lowest(runs))} in {measure}"]


def by_task(group: Sequence[Standing]) -> str:
    """Tabulate one setting: each task, the set-aside tasks together, and all tasks."""
    rows = [_row(_label(entry.field), [entry]) for entry in group]
    aside = [entry for entry in group if entry.field.task.set_aside]
    if 1 < len(aside) < len(group):
        rows.append(_row("**set aside †**", aside))
    if len(group) > 1:
        rows.append(_row("**all**", group))
    return table(["Task", *_FIGURES, "Worst run"], rows)


def by_setting(standings: Standings) -> str:
    """Compare settings on the tasks and seeds that all of them have run."""
    counts = [{e.field.task.name: len(e.scores) for e in group} for group in standings.values()]
    shared = [task for task in counts[0] if all(task in count for count in counts)]
    if not shared:
        return "These settings have no task in common."
    seeds = min(count[task] for count in counts for task in shared)
    rows = []
    for group in standings.values():
        kept = [e._replace(scores=e.scores[:seeds]) for e in group if e.field.task.name in shared]
        speed_ups = [entry.speed_up("untuned", "steps") for entry in kept]
        rows.append([
            f"`{group[0].curves[0]['spec']}`",
            f"**{number(geometric_mean(speed_ups))}**",
            *map(number, speed_ups),
            f"{sum(entry.misses('untuned') for entry in kept)}/{seeds * len(kept)}",
            number(max(entry.worst_over_adam() for entry in kept)),
        ])  # fmt: skip
    comparison = table(["Setting", "All", *shared, "Misses", "Worst final loss / Adam's"], rows)
    return f"Speed-up in steps. Seeds: {seeds}.\n\n{comparison}"


def _tasks(fields: Sequence[Field]) -> str:
    rows = [
        [_label(f), f.task.framework, f.task.summary, f.task.batch, f.task.steps] for f in fields
    ]
    return table(["Task", "Framework", "Model and data", "Batch", "Steps"], rows)


def _peer_curves(field: Field) -> dict[str, list[Record]]:
    return {
        peer.name: field.store.find(**field.key(peer=peer.name, rate=peer.rate))
        for peer in field.untuned() + field.tuned()
    }


def _peer_losses(fields: Sequence[Field]) -> str:
    rows = []
    for field in fields:
        curves = _peer_curves(field)
        rates = {peer.name: f" at {peer.rate}" for peer in field.tuned()}
        losses = {name: geometric_mean(map(final_loss, runs)) for name, runs in curves.items()}
        best = _lowest(losses[peer.name] for peer in field.untuned())
        cells = {name: number(loss) + rates.get(name, "") for name, loss in losses.items() if loss}
        cells |= {name: f"**{cells[name]}**" for name in cells if losses[name] == best}
        seeds = min(map(len, curves.values()))
        rows.append([_label(field), seeds, *(cells.get(name, "-") for name in _PEERS)])
    used = [run for field in fields for runs in _peer_curves(field).values() for run in runs]
    return f"{table(['Task', 'Seeds', *_PEERS], rows)}\n\nCurves: {machines(used)}."


def _peer_held_out(fields: Sequence[Field]) -> str:
    rows = []
    for field in fields:
        curves, length = _peer_curves(field), field.task.steps
        best = ([best_held_out(run, length) for run in curves.get(name, [])] for name in _PEERS)
        rows.append([_label(field), *(number(geometric_mean(losses)) for losses in best)])
    return table(["Task", *_PEERS], rows)


def _peer_costs(group: Sequence[Standing]) -> str:
    timed = [(entry.field, entry.timing) for entry in group if entry.timing is not None]
    rows = []
    for field, timing in timed:
        seconds = {name: own["step_seconds"] for name, own in timing["peers"].items()}
        costs = {
            name: number(value / seconds[peers.TUNED_ADAMW]) for name, value in seconds.items()
        }
        compile_seconds = statistics.mean(own["compile"] for own in timing["peers"].values())
        rows.append([
            _label(field),
            f"{seconds[peers.ADAM] * field.task.steps:.1f}",
            *(costs.get(name, "-") for name in _PEERS),
            f"{compile_seconds:.1f}, {timing['ours']['compile']:.1f}",
        ])  # fmt: skip
    states: dict[str, list[float]] = {}
    for entry in group:
        for name, runs in _peer_curves(entry.field).items():
            states.setdefault(name, []).extend(run["state"] for run in runs)
    largest = (number(max(states.get(name, []), default=None), 2) for name in _PEERS)
    rows.append(["Largest state", "", *largest, ""])
    return table(["Task", "Adam's run, s", *_PEERS, "Compiling, s: a peer, ours"], rows)


def _section(group: Sequence[Standing]) -> str:
    curves = [curve for entry in group for curve in entry.curves]
    timings = [entry.timing for entry in group if entry.timing is not None]
    counts = [len(entry.scores) for entry in group]
    where = f"Curves: {machines(curves)}. Times: {machines(timings) or 'not taken'}."
    return f"{by_task(group)}\n\nSeeds: {span(counts)}. {where}"


def unchanged(standings: Standings) -> dict[str, Sequence[Standing]]:
    """Keep the default and the paper's presets, in that order, and drop settings with overrides."""
    names = [name for name, group in standings.items() if group[0].curves[0]["spec"] == name]
    return {name: standings[name] for name in sorted(names)}


def results(standings: Standings) -> str:
    """Return a section for the default and for each preset."""
    plain = unchanged(standings).items()
    return "\n\n".join(f"#### `{name}`\n\n{_section(group)}" for name, group in plain) or _NOTHING


def among(standings: Standings, tasks: Container[str]) -> Standings:
    """Keep the standings on these tasks, and the settings that have any."""
    kept = {
        name: [entry for entry in group if entry.field.task.name in tasks]
        for name, group in standings.items()
    }
    return {name: group for name, group in kept.items() if group}


def blocks(fields: Sequence[Field], standings: Standings) -> dict[str, str]:
    """Return the race's parts of the docs page, by marker."""
    plain, nine = unchanged(standings), among(standings, TASKS)
    changed = {name: group for name, group in standings.items() if name not in plain}
    baseline = {name: group for name, group in plain.items() if name == DEFAULT}
    return {
        "race-tasks": _tasks([field for field in fields if field.task.name in TASKS]),
        "race-results": results(nine),
        "hard-tasks": _tasks([field for field in fields if field.task.name in HARD_TASKS]),
        "hard-results": results(among(standings, HARD_TASKS)),
        "race-ablation": by_setting(baseline | changed) if changed else _NOTHING,
        "race-peer-losses": _peer_losses(fields),
        "race-peer-held-out": _peer_held_out(fields),
        "race-peer-costs": _peer_costs(next(iter(unchanged(nine).values()), [])),
    }
