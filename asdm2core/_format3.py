"""Opening checkpoints of format 3, whose default had another tuner and other blocks."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from itertools import count
from typing import Any

from ._backend import Backend
from ._blocks import as_matrix, runs_of
from ._checks import converted
from ._compat import Shape, Vector, device
from ._config import PAPER_ONLY, Config
from ._precision import cast, working_dtype
from ._schedule import next_gap
from .tuners import slope

SETTINGS = frozenset({"disagreement", "trend", "balance", "measure_every"})
"""Those that format 3 has and `Config` has not."""


def upgraded(exported: Mapping[str, Any], theta: Vector, backend: Backend) -> dict[str, Any]:
    """The same run in format 4. θ̄ stays as it is, and so does all of a preset."""
    old, entries = exported["config"], dict(exported["state"])
    config, xp = _config(old), backend.xp
    theta = cast(xp, theta, working_dtype(xp, theta))
    try:
        del entries["settings.trend"]
        if config.normalizer == "matrix":
            _recut(entries, theta, config, backend)
        if config.tuner == "slope":
            _keep_average(entries, theta, backend)
            _retune(entries, theta, old["normalizer"] == "none", exported["frozen"], backend)
    except KeyError as error:
        raise ValueError(
            f"The checkpoint has no {error}. It is damaged or was saved for other parameters."
        ) from None
    return {**exported, "format": 4, "config": asdict(config), "state": entries}


def _config(old: Mapping[str, Any]) -> Config:
    kept = {name: value for name, value in old.items() if name not in SETTINGS}
    if kept["tuner"] == "gap":
        kept = {name: value for name, value in kept.items() if name not in PAPER_ONLY}
        kept["tuner"] = "slope"
        kept["normalizer"] = "diagonal" if old["normalizer"] == "none" else old["normalizer"]
    return Config(**kept)


def _keep_average(entries: dict[str, Any], theta: Vector, backend: Backend) -> None:
    """Format 3 held θ − θ̄."""
    xp, phi = backend.xp, []
    for i, x in enumerate(theta):
        phi.append(converted(xp, f"phi.{i}", entries.pop(f"phi.{i}"), x))
        if (lost := entries.get(f"residual.{i}")) is not None:
            x = x + converted(xp, f"residual.{i}", lost, x)
        entries[f"average.point.{i}"] = x - phi[i]
    (distance,) = backend.by_tensor((x * x,) for x in phi)
    entries["average.table"] = xp.stack([distance, 0 * distance], axis=1)
    entries["average.skipped"] = 0


def _retune(
    entries: dict[str, Any], theta: Vector, bare: bool, frozen: bool, backend: Backend
) -> None:
    """Each tensor goes on at the rate that it had, and θ̄ with the window that it had."""
    xp, averaging = backend.xp, float(entries["settings.averaging"])
    rate = float(entries["settings.step_size"]) / (1 - float(entries["settings.momentum"]))
    if bare:  # its direction had length 1
        rate /= math.sqrt(backend.size())
        for i, x in enumerate(theta):
            entries[f"mean_square.{i}"] = xp.zeros_like(x) + 1 / backend.size()
    for name in [name for name in entries if name.startswith(("m.", "tuner."))]:
        del entries[name]
    step_size = entries["settings.step_size"] = rate * (1 - slope.MOMENTUM)
    entries["settings.momentum"] = slope.MOMENTUM
    if not frozen:
        like = xp.zeros((len(theta),), dtype=theta[0].dtype, device=device(theta[0]))
        rates = step_size * converted(xp, "shares", entries["shares"], like)
        theta_bar = tuple(entries[f"average.point.{i}"] * 1 for i in range(len(theta)))
        tuner = slope.resumed(theta_bar, rates, slope.WINDOW * averaging / (1 - averaging), backend)
        # The old θ jittered about θ̄, the answer, and momentum would carry that on. Once, it is
        # negative instead, so that the next outer step takes θ to θ̄.
        kept = averaging ** next_gap(int(entries["calls"]))
        entries["settings.momentum"] = -kept / (1 - kept)
        entries["tuner.table"] = tuner.table
        entries.update({f"tuner.start.{i}": x for i, x in enumerate(tuner.start)})


def _recut(entries: dict[str, Any], theta: Vector, config: Config, backend: Backend) -> None:
    """A side keeps its factors if it keeps its blocks, and otherwise starts anew."""
    xp, before, after, factors = backend.xp, count(), count(), {}
    on = {"dtype": theta[0].dtype, "device": device(theta[0])}
    for (shape,), (run,) in zip(backend.layout, runs_of(backend.layout, config), strict=True):
        shapes, blocks = iter(run.factor_shapes()), (run.row_block, run.column_block)
        for old, new in zip(_blocks(shape, config.block), blocks, strict=True):
            i = next(before) if old else None
            pair = [entries.pop(f"factors.{x}.{i}") for x in ("covariances", "roots") if old]
            if new:
                zeros, i = xp.zeros(next(shapes), **on), next(after)
                pair = pair if old == new else [zeros, zeros + xp.eye(new, **on)]
                factors[f"factors.covariances.{i}"], factors[f"factors.roots.{i}"] = pair
    entries.update(factors)


def _blocks(shape: Shape, block: int) -> list[int]:
    """The width of the blocks of rows and of columns in format 3, or 0."""

    def width(side: int, other: int) -> int:
        if len(shape) < 2 or not side * other or (side >= 1000 and side > 16 * other):
            return 0
        widest = min(block, max(2 * other, 32))
        b = max(b for b in range(1, widest + 1) if side % b == 0)
        usable = b > 1 if b == side else b >= min(8, widest) > 1
        return b if usable and side <= 64 * b else 0

    rows, columns = as_matrix(shape)
    return [width(rows, columns), width(columns, rows)]
