"""Data sets, read from a folder or from a cache that their publishers fill.

A folder holds `NAME.npz` with raw features `x` and class indices or targets `y`, and
`shakespeare.txt`.
"""

import functools
import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

TEXT = "shakespeare"
STDLIB = "stdlib"
FASHION = "fashion"
_INSTALLED = STDLIB, FASHION  # Made from what Python and Debian install, so no folder needs them.


class Rows(NamedTuple):
    """Inputs and targets with the same first axis."""

    x: np.ndarray
    y: np.ndarray

    def take(self, index: slice | np.ndarray) -> "Rows":
        """Return the rows at `index`."""
        return Rows(self.x[index], self.y[index])


def locate(name: str, folder: Path | None) -> Path:
    """Return the file of a data set. With no folder, download it once into the user's cache."""
    filename = f"{name}.txt" if name == TEXT else f"{name}.npz"
    if folder is not None and (folder / filename).is_file():
        return folder / filename
    if folder is not None and name not in _INSTALLED:
        raise FileNotFoundError(
            f"{folder} has no {filename}. Point --data at a folder that has it, "
            "or leave --data out to download it."
        )
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "asdm2"
    if not (cache / filename).is_file():
        from . import publishers  # Its libraries are needed on this route alone.

        publishers.download(name, cache / filename)
    return cache / filename


@functools.cache
def load(path: Path) -> Rows:
    """Read a data set. A text gives its bytes as `x`, and the byte after each as `y`."""
    if path.suffix == ".txt":
        text = np.frombuffer(path.read_bytes(), np.uint8)
        return Rows(text[:-1], text[1:])
    with np.load(path) as arrays:
        if not {"x", "y"} <= set(arrays):
            raise ValueError(f"{path} holds {sorted(arrays)}; save it with arrays x and y.")
        rows = Rows(arrays["x"], arrays["y"])
    if len(rows.x) != len(rows.y):
        raise ValueError(f"{path} has {len(rows.x)} rows of x and {len(rows.y)} of y; match them.")
    return rows


def fingerprint(path: Path) -> str:
    """Identify a data set's values, however they are stored, so that results are never mixed."""
    digest = hashlib.sha256()
    for array in load(path):
        digest.update(np.ascontiguousarray(array, np.float32))
    return digest.hexdigest()[:8]


def standardize(x: np.ndarray) -> np.ndarray:
    """Give each column mean 0 and, unless it is constant, variance 1."""
    x = x.astype(np.float64)
    spread = x.std(axis=0)
    scaled: np.ndarray = (x - x.mean(axis=0)) / np.where(spread > 0, spread, 1.0)
    return scaled.astype(np.float32)


def intensities(images: np.ndarray) -> np.ndarray:
    """Scale 8-bit pixels to [0, 1]."""
    return images.astype(np.float32) / np.float32(255)
