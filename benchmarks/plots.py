"""The plots of docs/benchmarks.md."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .classics.report import Methods
from .harness.store import Record, loss_of
from .paper.published import LOSSES, PRESETS
from .paper.report import TOLERANCE, Cells, comparable, mean_loss
from .race.results import TUNED, UNTUNED, lowest
from .race.score import in_seconds
from .race.standings import Standing

_PANELS_ACROSS = 5
_TUNED_COLOURS = "tab:blue", "tab:red", "tab:green"
_STYLES = ("-", "--", "-.", ":")


def _save(figure: Figure, path: Path, columns: int) -> None:
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        axes.grid(alpha=0.2)
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
    figure.savefig(path, dpi=90)


def _losses(curve: Record, name: str) -> list[float]:
    return [loss_of(loss) for loss in curve[name]]


def _panel(axes: Axes, entry: Standing) -> None:
    task, (ours, groups) = entry.field.task, entry.seeds[0]
    cost = in_seconds(entry.timed(), start_up=True)
    best = min(groups[UNTUNED], key=lambda peer: lowest(groups[UNTUNED][peer]))
    for peer, curve in groups[UNTUNED].items():
        seconds = [cost.peer(peer.name, step) for step in curve["steps"]]
        colour, label = ("tab:orange", UNTUNED) if peer == best else ("0.8", "other untuned peers")
        axes.plot(seconds, _losses(curve, "held_out"), color=colour, label=label)
    for (peer, curve), colour in zip(groups[TUNED].items(), _TUNED_COLOURS, strict=False):
        seconds = [cost.peer(peer.name, step) for step in curve["steps"]]
        label = f"tuned {peer.name}"
        axes.plot(seconds, _losses(curve, "held_out"), "--", color=colour, label=label)
    seconds = [cost.ours(step) for step in ours["steps"]]
    axes.plot(seconds, _losses(ours, "held_out"), color="black", linewidth=2, label="ASDM2")
    axes.plot(seconds, _losses(ours, "averaged"), ":", color="black", label="ASDM2, averaged")

    # The first losses would flatten the ends of the curves, where the race is decided.
    shown = ours, groups[UNTUNED][best], *groups[TUNED].values()
    low = min(lowest(ours, "averaged"), *map(lowest, shown))
    high = max(lowest(curve, length=task.steps / 4) for curve in shown)
    if low < high < np.inf:
        axes.set_ylim(low - 0.05 * (high - low), high + 0.3 * (high - low))
    axes.set(title=task.name + " †" * task.set_aside, xlim=(0, None))


def race(entries: Sequence[Standing], path: Path) -> None:
    """Plot the first seed's held-out loss against time, a panel for each task."""
    timed = [entry for entry in entries if entry.timed()]
    rows = -(-len(timed) // _PANELS_ACROSS)
    figure = Figure((14, 3 * rows + 1), layout="constrained")
    for index, entry in enumerate(timed, start=1):
        _panel(figure.add_subplot(rows, _PANELS_ACROSS, index), entry)
    figure.suptitle("Held-out loss against seconds on one core, start-up included")
    _save(figure, path, columns=7)


def paper(cells: Cells, path: Path) -> None:
    """Plot our mean loss over Table III's, for every column that it has."""
    figure = Figure((9, 4), layout="constrained")
    axes, full = figure.add_subplot(), comparable(cells)
    for index, column in enumerate(LOSSES["CCard"]):
        ratios = [
            mean_loss(columns[column]) / LOSSES[problem][column] if column in columns else np.nan
            for problem, columns in full.items()
        ]
        places = np.arange(len(full)) + (index - 4) / 14
        axes.plot(places, ratios, "D" if column in PRESETS else ".", label=column)
    axes.axhline(1, color="grey")
    axes.axhline(TOLERANCE, color="grey", linestyle=":")
    axes.set_xticks(range(len(full)), list(full))
    axes.set(ylabel="our loss / Table III")
    _save(figure, path, columns=5)


def classics(methods: Methods, path: Path) -> None:
    """Plot the first seed's loss against work and against time."""
    figure = Figure((12, 5.5), layout="constrained")
    labels = {"passes": "gradient evaluations, in passes over the data", "seconds": "seconds"}
    for axes, (axis, label) in zip(figure.subplots(1, 2, sharey=True), labels.items(), strict=True):
        for index, (method, runs) in enumerate(methods.items()):
            run = min(runs, key=lambda run: run["key"]["seed"])
            colour = mpl.colormaps["tab10"](index % 10)
            style = _STYLES[index // 10 % len(_STYLES)]
            axes.loglog(run[axis], _losses(run, "loss"), style, color=colour, label=method)
        axes.set(xlabel=label)
    figure.supylabel("loss on the whole set")
    _save(figure, path, columns=5)
