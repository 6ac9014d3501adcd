"""Download data sets and write them in the format that `datasets` reads.

Each route aims at the copy that the published results were measured on. docs/benchmarks.md credits
the sets' creators, and says which routes have been run.
"""

import gzip
import sysconfig
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
from sklearn.datasets import fetch_olivetti_faces, fetch_openml
from ucimlrepo import fetch_ucirepo

from .datasets import FASHION, STDLIB, TEXT, Rows, fingerprint

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_TEXT = "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
_MOTOR = (
    "https://github.com/KIOS-Research/KIOS-Graduate-Summer-School-2018/raw/"
    "c26d6639f64ca7dc4eb56ae765b3974c89b4301f/material/diagnosis/dataset"
)
_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")  # From dataset-fashion-mnist.
_FASHION = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion"
# Tests, tables of characters, and what differs between installations of one version.
_NOT_SOURCE = "test", "idle_test", "encodings", "site", "dist-packages", "config-", "_sysconfig"


def _labelled(x: np.ndarray, labels: np.ndarray) -> Rows:
    return Rows(x, np.unique(labels.ravel(), return_inverse=True)[1].astype(np.uint8))


def _uci(number: int) -> Rows:
    data = fetch_ucirepo(id=number).data
    return _labelled(data.features.to_numpy(np.float32), data.targets.to_numpy())


def _openml(number: int) -> Rows:
    x, labels = fetch_openml(data_id=number, return_X_y=True, as_frame=False)
    return _labelled(x.astype(np.float32), labels)


def _table(path: str) -> Rows:
    """Read a UCI file whose last column is the class."""
    table = pd.read_csv(pooch.retrieve(f"{_UCI}/{path}", None), header=None)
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


def _motor() -> Rows:
    """The 200 rows of each class that the KIOS summer school of 2018 chose."""
    return _labelled(*(np.load(pooch.retrieve(f"{_MOTOR}/{name}.npy", None)) for name in "XY"))


def _theo() -> Rows:
    """The features that vary, and the fastest of five heuristics, or 5 if none found a proof."""
    untar = pooch.Untar(["ml-prove/all-data-raw.csv"])
    (file,) = pooch.retrieve(f"{_UCI}/00249/ml-prove.tar.gz", None, processor=untar)
    x, seconds = np.split(np.loadtxt(file, np.float32, delimiter=","), [-5], axis=1)
    fastest = np.where(seconds < 0, np.inf, seconds).argmin(1)
    return Rows(x[:, np.ptp(x, 0) > 0], np.where((seconds < 0).all(1), 5, fastest).astype(np.uint8))


def _wine() -> Rows:
    table = pd.read_csv(pooch.retrieve(f"{_UCI}/wine-quality/winequality-white.csv", None), sep=";")
    values = table.to_numpy(np.float32)
    return Rows(values[:, :-1], values[:, -1])


def _mnist() -> Rows:
    x, y = _openml(554).take(slice(60_000))
    return Rows(x.astype(np.uint8).reshape(-1, 28, 28), y)


def _cifar10() -> Rows:
    """The first 4,000 of the 50,000 training images, then the first 1,000 test images."""
    x, y = _openml(40927).take(np.r_[:4000, 50_000:51_000])
    return Rows(x.astype(np.uint8).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), y)


def _faces() -> Rows:
    faces = fetch_olivetti_faces()
    return _labelled(np.round(faces.images * 255).astype(np.uint8), faces.target)


def _fashion() -> Rows:
    """The training set, then the test set."""

    def read(kind: str, header: int) -> np.ndarray:
        names = [f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
        if _DEBIAN_FASHION.is_dir():
            paths = [_DEBIAN_FASHION / name for name in names]
        else:
            paths = [Path(pooch.retrieve(f"{_FASHION}/{name}", None)) for name in names]
        contents = b"".join(gzip.decompress(path.read_bytes())[header:] for path in paths)
        return np.frombuffer(contents, np.uint8)

    return Rows(read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8))


def _stdlib() -> Rows:
    """The bytes of this Python's library, each with the number of its package or module."""
    root = Path(sysconfig.get_path("stdlib"))
    names = sorted(path.relative_to(root).parts for path in root.rglob("*.py"))
    names = [parts for parts in names if not any(part.startswith(_NOT_SOURCE) for part in parts)]
    texts = [root.joinpath(*parts).read_bytes() for parts in names]
    packages = np.unique([parts[0] for parts in names], return_inverse=True)[1].astype(np.uint16)
    text = np.frombuffer(b"".join(texts), np.uint8)
    return Rows(text, np.repeat(packages, list(map(len, texts))))


# How to fetch each set, its shape, and the fingerprint of the copy behind the published results.
_SOURCES: dict[str, tuple[Callable[[], Rows], tuple[int, ...] | None, str]] = {
    FASHION: (_fashion, (70_000, 28, 28), "7b1fd752"),
    STDLIB: (_stdlib, None, "6e41fd23"),
    "ccard": (_ccard, (30_000, 32), "b5c56418"),
    "cifar10": (_cifar10, (5000, 32, 32, 3), "560f2533"),
    "dota2": (_dota2, (102_944, 116), "fcbad2f0"),
    "faces": (_faces, (400, 64, 64), "409a71ed"),
    "htru2": (partial(_uci, 372), (17_898, 8), "d5cfad97"),
    "letter": (partial(_uci, 59), (20_000, 16), "bc1d0dd9"),
    "mnist": (_mnist, (60_000, 28, 28), "be40c46d"),
    "motor": (_motor, (2200, 48), "55dff987"),
    "poker": (partial(_table, "poker/poker-hand-training-true.data"), (25_010, 10), "835f6c34"),
    "robot": (partial(_table, "00194/sensor_readings_24.data"), (5_456, 24), "0dcde25d"),
    "shuttle": (partial(_openml, 40685), (58_000, 9), "25f5188e"),
    "skin": (partial(_uci, 229), (245_057, 3), "4d38f3d0"),
    "spam": (partial(_uci, 94), (4_601, 57), "87459a92"),
    "theo": (_theo, (6_118, 51), "77d1e3b0"),
    "wine": (_wine, (4_898, 11), "b4e4535a"),
}


def download(name: str, path: Path) -> None:
    """Fetch a data set, check its shape, and write it to `path`."""
    if name == TEXT:
        pooch.retrieve(_TEXT, None, fname=path.name, path=path.parent)
        return
    fetch, shape, published = _SOURCES[name]
    x, y = fetch()
    if shape and x.shape != shape:
        raise ValueError(
            f"The download of {name} has shape {x.shape}, not {shape}: its publisher may have "
            "changed it. Pass --data with a folder that holds a good copy."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part.npz")  # An interrupted write must not look cached.
    np.savez_compressed(unfinished, x=x, y=y)
    unfinished.replace(path)
    if fingerprint(path) != published:
        print(f"This copy of {name} differs from the published results', so its peers run again.")
