"""Finding where two runs part."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._cases import Case, Trace, golden_traces
from ._recording import FLAGS, SCALARS, Recording, record

TOLERANCES = {"float64": 1e-9, "float32": 2e-4}

Replay = Callable[[Case], Iterable[tuple[Any, Any]]]


class Difference(NamedTuple):
    """A relative error, and where it is. For `theta_bar` it is relative to the largest entry."""

    error: float
    step: int
    field: str
    got: float
    expected: float
    trace: str = ""

    def place(self) -> str:
        return f"{self.trace}{self.trace and ', '}step {self.step}, {self.field}"


class Mismatch(AssertionError):
    """Two runs differ by more than the tolerance. `first` says where they begin to."""

    def __init__(self, first: Difference, tolerance: float) -> None:
        super().__init__(first, tolerance)
        self.first, self.tolerance = first, tolerance

    def __str__(self) -> str:
        first = self.first
        return (
            f"First divergence at {first.place()}: got {first.got!r}, expected "
            f"{first.expected!r} (error {first.error:.1e}, tolerance {self.tolerance:g})."
        )


def compare(got: Recording, expected: Recording, tolerance: float = 1e-9) -> Difference:
    """The worst difference between two runs. Raises `Mismatch` at the first beyond `tolerance`."""
    if not 0 <= tolerance < math.inf:
        raise ValueError(f"tolerance must be a finite number, 0 or more, but it is {tolerance!r}.")
    if not expected.steps:
        raise ValueError("The expected run has no steps, so there is nothing to compare.")
    differences = []
    for difference in _differences(got.steps, expected.steps):
        if difference.error > tolerance:
            raise Mismatch(difference, tolerance)
        differences.append(difference)
    return max(differences)


def check(
    replay: Replay,
    *,
    dtypes: Sequence[str] = tuple(TOLERANCES),
    traces: Iterable[Trace] | None = None,
) -> Difference:
    """Replay every golden trace and return the worst difference, or raise `Mismatch`.

    Args:
        replay: Runs a `Case`, and yields `(info, theta_bar)` after each step.
        dtypes: Those to replay in, each to its entry of `TOLERANCES`.
        traces: By default `golden_traces()`.
    """
    traces = golden_traces() if traces is None else list(traces)
    if not traces or not dtypes or not set(dtypes) <= set(TOLERANCES):
        raise ValueError(
            f"check needs at least one trace, and a list of dtypes from {list(TOLERANCES)}, but "
            f"it has {len(traces)} traces and dtypes={dtypes!r}."
        )
    worst = []
    for dtype in dtypes:
        for trace in traces:
            name, run = f"{trace.name} in {dtype}", record(replay(trace.case(dtype)))
            try:
                difference = compare(run, trace.expected, TOLERANCES[dtype])
            except Mismatch as mismatch:
                raise Mismatch(mismatch.first._replace(trace=name), mismatch.tolerance) from None
            worst.append(difference._replace(trace=name))
    return max(worst)


def _differences(got: list[dict[str, Any]], expected: list[dict[str, Any]]) -> Iterator[Difference]:
    """In the order in which a step computes them, so that the first is nearest the cause."""
    for step, (ours, theirs) in enumerate(zip(got, expected, strict=False), 1):
        for field in FLAGS:
            error = 0.0 if ours[field] == theirs[field] else math.inf
            yield Difference(error, step, field, ours[field], theirs[field])
        for field in SCALARS:
            yield _worst_entry(step, field, [ours[field]], [theirs[field]])
        a, b = ours["theta_bar"] or [], theirs["theta_bar"] or []
        if len(a) != len(b):
            yield Difference(math.inf, step, "size of theta_bar", len(a), len(b))
        elif a:
            yield _worst_entry(step, "theta_bar", a, b)
    if len(got) != len(expected):
        step = min(len(got), len(expected)) + 1
        yield Difference(math.inf, step, "number of steps", len(got), len(expected))


def _worst_entry(step: int, field: str, got: list[float], expected: list[float]) -> Difference:
    a, b = np.array(got, dtype=float), np.array(expected, dtype=float)
    with np.errstate(all="ignore"):
        gaps = np.abs(a - b)
        i = int(np.argmax(gaps))  # a NaN comes first
        error = 0.0 if gaps[i] == 0 else float(gaps[i] / np.max(np.abs(b)))
    return Difference(math.inf if math.isnan(error) else error, step, field, got[i], expected[i])
