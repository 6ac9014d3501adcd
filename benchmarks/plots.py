"""The plots of docs/benchmarks.md."""

from collections.abc import Mapping, Sequence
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
from .race import peers
from .race.results import target
from .race.score import Times
from .race.standings import Standing

_PEER_COLOURS = dict(
    zip(peers.UNTUNED["torch"] + peers.TUNED["torch"], (f"C{i}" for i in range(10)), strict=True)
)
_OUR_STYLES = ("-", "--", "-.", ":")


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


def race(standings: Mapping[str, Sequence[Standing]], path: Path) -> None:
    """Plot the first seed's training loss against time, a panel for each task."""
    figure = Figure((13, 11), layout="constrained")
    panels: dict[str, Axes] = {}
    for index, (name, group) in enumerate(standings.items()):
        for field, curves, _, timing in group:
            if timing is None:
                continue
            task, times = field.task, Times(timing)
            if task.name not in panels:
                axes = panels[task.name] = figure.add_subplot(3, 3, len(panels) + 1)
                untuned = field.curves(field.untuned(), 0)
                for peer, curve in (untuned | field.curves(field.tuned(), 0)).items():
                    seconds = [times.peer(peer, step) for step in curve["steps"]]
                    style = "-" if peer in untuned else "--"
                    axes.loglog(
                        seconds[1:], _losses(curve, "train")[1:], style,
                        color=_PEER_COLOURS[peer], linewidth=1, label=peer,
                    )  # fmt: skip
                axes.axhline(target(untuned), color="grey", linestyle=":", label="target")
                axes.set(title=f"{task.name} ({task.framework})", xlabel="seconds")
            seconds = [times.ours(step) for step in curves[0]["steps"]]
            panels[task.name].loglog(
                seconds[1:], _losses(curves[0], "train")[1:], _OUR_STYLES[index % len(_OUR_STYLES)],
                color="black", linewidth=2, label=f"ASDM2 {name}",
            )  # fmt: skip
    figure.supylabel("training loss")
    _save(figure, path, columns=5)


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
            style = _OUR_STYLES[index // 10 % len(_OUR_STYLES)]
            axes.loglog(run[axis], _losses(run, "loss"), style, color=colour, label=method)
        axes.set(xlabel=label)
    figure.supylabel("loss on the whole set")
    _save(figure, path, columns=5)
