"""The table of the classic methods."""

import statistics

import numpy as np

from ..harness import sweep
from ..harness.store import Key, Record, Store, loss_of
from ..harness.tables import machines, number, table

FILE = "classics.jsonl"
FIRST_GUESSES = {
    "SGD": 1.0, "CM": 0.1, "AG": 0.1, "Adam": 0.01, "AdaGrad": 0.316, "AdaDelta": 10.0,
    "RMSProp": 0.00316,
}  # fmt: skip

Methods = dict[str, list[Record]]  # Each method's runs, by label.

_SECONDS = (0.1, 0.25, 0.7)


def swept(store: Store, shared: Key, method: str) -> dict[float, float]:
    """Return a method's final loss at each rate tried on the first seed."""
    runs = store.find(**shared, method=method, seed=0)
    return {run["key"]["version"]: loss_of(run["loss"][-1]) for run in runs}


def gather(store: Store, shared: Key | None = None) -> Methods:
    """Return the best rate of each swept method and the newest version of each other one.

    `shared` names a budget and a copy of the data; without it, those of the newest run.
    """
    if shared is None:
        newest = store.find()[-1:]
        shared = {name: run["key"][name] for run in newest for name in ("budget", "data")}
    versions = {run["key"]["method"]: run["key"]["version"] for run in store.find(**shared)}
    methods = {}
    for method, newest_version in sorted(versions.items()):
        label, version = method, newest_version
        if method in FIRST_GUESSES:
            version = sweep.best_rate(swept(store, shared, method), FIRST_GUESSES[method])
            label = f"{method} at {version}"
        methods[label] = store.find(**shared, method=method, version=version)
    return {label: runs for label, runs in methods.items() if runs}


def loss_after(runs: list[Record], axis: str, amount: float) -> float | None:
    """Return the mean loss after so many "passes" or "seconds"; None outside what was run."""
    if any(not run[axis][0] <= amount <= run[axis][-1] for run in runs):
        return None
    return statistics.fmean(
        np.interp(np.log(amount), np.log(run[axis]), list(map(loss_of, run["loss"])))
        for run in runs
    )


def comparison(methods: Methods) -> str:
    """Tabulate the mean loss after equal work, after equal time, and at the end of each run."""
    everything = [run for runs in methods.values() for run in runs]
    if not everything:
        return "Nothing has run yet."
    budget = everything[0]["key"]["budget"]
    marks = [("passes", budget / part) for part in (100, 10, 1)]
    marks += [("seconds", seconds) for seconds in _SECONDS]
    rows = []
    for label, runs in methods.items():
        ends = (
            statistics.fmean(loss_of(run[name][-1]) for run in runs)
            for name in ("loss", "passes", "seconds")
        )
        losses = (number(loss_after(runs, *mark)) for mark in marks)
        rows.append([label, len(runs), *losses, "{} ({}, {} s)".format(*map(number, ends))])
    units = (f"{amount:g} {'s' if axis == 'seconds' else axis}" for axis, amount in marks)
    header = ["Method", "Seeds", *units, "At its end (passes, time)"]
    return f"{table(header, rows)}\n\nMeasured on {machines(everything)}."
