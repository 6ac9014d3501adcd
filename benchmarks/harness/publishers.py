"""Download data sets and write them in the format that `datasets` reads.

UCI sets come from the UCI Machine Learning Repository (CC BY 4.0), or from OpenML's copy where
UCI serves an archive that pandas cannot open. docs/benchmarks.md credits their creators.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
from sklearn.datasets import fetch_olivetti_faces, fetch_openml
from ucimlrepo import fetch_ucirepo

from .datasets import TEXT, Rows

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_TEXT = "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"


def _labelled(x: np.ndarray, labels: np.ndarray) -> Rows:
    return Rows(x, np.unique(labels.ravel(), return_inverse=True)[1].astype(np.uint8))


def _uci(number: int) -> Rows:
    data = fetch_ucirepo(id=number).data
    return _labelled(data.features.to_numpy(np.float32), data.targets.to_numpy())


def _openml(number: int) -> Rows:
    x, labels = fetch_openml(data_id=number, return_X_y=True, as_frame=False)
    return _labelled(x.astype(np.float32), labels)


def _table(path: str, separator: str) -> Rows:
    """Read a UCI file whose last column is the class."""
    table = pd.read_csv(pooch.retrieve(f"{_UCI}/{path}", None), sep=separator, header=None)
    return _labelled(table.iloc[:, :-1].to_numpy(np.float32), table.iloc[:, -1].to_numpy())


def _ccard() -> Rows:
    """The paper has 32 inputs for these 23; one-hot education and marriage give that number."""
    x, y = _uci(350)
    education, marriage = np.eye(7)[x[:, 2].astype(int)], np.eye(4)[x[:, 3].astype(int)]
    columns = [x[:, :1], x[:, 1:2] - 1, education, marriage, x[:, 4:]]
    return Rows(np.hstack(columns).astype(np.float32), y)


def _dota2() -> Rows:
    files = pooch.retrieve(f"{_UCI}/00367/dota2Dataset.zip", None, processor=pooch.Unzip())
    train_then_test = sorted((name for name in files if name.endswith(".csv")), reverse=True)
    table = np.vstack([np.loadtxt(name, np.float32, delimiter=",") for name in train_then_test])
    return _labelled(table[:, 1:], table[:, 0])


def _wine() -> Rows:
    table = pd.read_csv(pooch.retrieve(f"{_UCI}/wine-quality/winequality-white.csv", None), sep=";")
    values = table.to_numpy(np.float32)
    return Rows(values[:, :-1], values[:, -1])


def _mnist() -> Rows:
    x, y = _openml(554).take(slice(60_000))
    return Rows(x.astype(np.uint8).reshape(-1, 28, 28), y)


def _cifar10() -> Rows:
    x, y = _openml(40927).take(slice(50_000))
    return Rows(x.astype(np.uint8).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), y)


def _faces() -> Rows:
    faces = fetch_olivetti_faces()
    return _labelled(np.round(faces.images * 255).astype(np.uint8), faces.target)


_SOURCES: dict[str, tuple[Callable[[], Rows], tuple[int, ...]]] = {
    "ccard": (_ccard, (30_000, 32)),
    "cifar10": (_cifar10, (50_000, 32, 32, 3)),
    "dota2": (_dota2, (102_944, 116)),
    "faces": (_faces, (400, 64, 64)),
    "htru2": (partial(_uci, 372), (17_898, 8)),
    "letter": (partial(_uci, 59), (20_000, 16)),
    "mnist": (_mnist, (60_000, 28, 28)),
    "motor": (partial(_table, "00325/Sensorless_drive_diagnosis.txt", r"\s+"), (58_509, 48)),
    "poker": (partial(_uci, 158), (1_025_010, 10)),
    "robot": (partial(_table, "00194/sensor_readings_24.data", ","), (5_456, 24)),
    "shuttle": (partial(_openml, 40685), (58_000, 9)),
    "skin": (partial(_uci, 229), (245_057, 3)),
    "spam": (partial(_uci, 94), (4_601, 57)),
    "theo": (partial(_openml, 1475), (6_118, 51)),
    "wine": (_wine, (4_898, 11)),
}


def download(name: str, path: Path) -> None:
    """Fetch a data set, check its shape, and write it to `path`."""
    if name == TEXT:
        pooch.retrieve(_TEXT, None, fname=path.name, path=path.parent)
        return
    fetch, shape = _SOURCES[name]
    x, y = fetch()
    if x.shape != shape:
        raise ValueError(
            f"The download of {name} has shape {x.shape}, not {shape}: its publisher may have "
            "changed it. Pass --data with a folder that holds a good copy."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part.npz")  # An interrupted write must not look cached.
    np.savez_compressed(unfinished, x=x, y=y)
    unfinished.replace(path)
