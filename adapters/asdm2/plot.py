"""A picture of a run: its loss, and the settings that ASDM2 chose."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from asdm2core import Info

__all__ = ["plot_run"]

_PANELS = {"step_size": "step size β", "momentum": "momentum λ", "averaging": "averaging μ"}


def plot_run(
    losses: Iterable[Any],
    infos: Iterable[Info] | Info,
    *,
    others: Mapping[str, Iterable[Any]] | None = None,
    path: str | os.PathLike[str] | None = None,
) -> Figure:
    """Draw the loss, β, λ and μ against the step, with tuned and skipped steps marked.

    Args:
        losses: One scalar for each step, of any library and on any device.
        infos: Each step's `info` from any adapter, or one `Info` of stacked fields, as
            `jax.lax.scan` gives.
        others: Losses of other runs to draw beside it, by label.
        path: Where to save the picture, if anywhere.
    """
    loss = _numbers(losses)
    columns = infos if isinstance(infos, Info) else list(zip(*infos, strict=True))
    counts = {len(loss), len(columns[0]) if columns else 0}
    if len(counts) > 1 or not len(loss):
        raise ValueError(
            f"plot_run needs one loss and one info for each step, and at least one step, but it "
            f"has {len(loss)} losses and {len(columns[0]) if columns else 0} infos."
        )
    info = Info(*map(_numbers, columns))
    steps, measured, skipped = np.arange(1, len(loss) + 1), info.measured > 0, info.skipped > 0

    figure, grid = plt.subplots(2, 2, figsize=(10, 6.5), sharex=True, layout="constrained")
    top, *panels = grid.flat
    curves = {"ASDM2": loss} | {name: _numbers(x) for name, x in (others or {}).items()}
    _draw_losses(top, curves)
    for axes, (field, title) in zip(panels, _PANELS.items(), strict=True):
        axes.plot(steps, getattr(info, field))
        axes.set_title(title)

    rate = panels[0]
    _scale(rate, info.step_size)
    along_edge = {"linestyle": "none", "transform": rate.get_xaxis_transform()}
    for marked, height, style, label in (
        (measured, 0.03, {"marker": "|", "color": "0.5"}, "tuned"),
        (skipped, 0.08, {"marker": "x", "color": "tab:red"}, "skipped"),
    ):
        label = f"{label} ({marked.sum()} of {len(steps)})"
        rate.plot(steps[marked], np.full(marked.sum(), height), label=label, **style, **along_edge)
    rate.legend(loc="center right")
    for axes in grid[1]:
        axes.set_xlabel("step")
    if path is not None:
        figure.savefig(path, dpi=120)
    return figure


def _numbers(values: Iterable[Any]) -> NDArray[np.float64]:
    # `float` warns about a tensor that has a gradient, and `item` does not.
    return np.array([x.item() if hasattr(x, "item") else float(x) for x in values], dtype=float)


def _draw_losses(axes: Axes, curves: Mapping[str, NDArray[np.float64]]) -> None:
    for label, loss in curves.items():
        axes.plot(np.arange(1, len(loss) + 1), loss, label=label, linewidth=1, alpha=0.85)
    _scale(axes, np.concatenate(list(curves.values())))
    axes.set_title("loss")
    axes.legend(loc="upper right")


def _scale(axes: Axes, values: NDArray[np.float64]) -> None:
    """Use a logarithmic axis unless it would hide negative values, or all of them."""
    if (values > 0).any() and not (values < 0).any():
        axes.set_yscale("log", nonpositive="mask")
