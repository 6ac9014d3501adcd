"""A checkpoint as one .npz file: arrays by name, the rest as JSON, and no pickles."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

SECTIONS = "theta", "state"  # the entries of a checkpoint that hold arrays


def write(checkpoint: dict[str, Any], path: str | os.PathLike[str]) -> None:
    arrays: dict[str, Any] = {}
    header = dict(checkpoint)
    for section in SECTIONS:
        header[section] = dict(checkpoint[section])
        for i, (name, value) in enumerate(checkpoint[section].items()):
            if isinstance(value, np.ndarray):
                # Names come from the user's keys, which need not be fit for a zip file.
                header[section][name] = member = f"{section}_{i}"
                arrays[member] = value
    # A crash or a full disk while writing must not cost the previous checkpoint.
    partial = Path(f"{os.fspath(path)}.partial")
    try:
        with partial.open("wb") as file:
            np.savez(file, header=json.dumps(header), **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            checkpoint: dict[str, Any] = json.loads(archive["header"].item())
            for section in SECTIONS:
                checkpoint[section] = {
                    name: archive[value] if isinstance(value, str) else value
                    for name, value in checkpoint[section].items()
                }
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged or is not an ASDM2 checkpoint ({error}). Pass a file that "
            "`save` wrote."
        ) from error
    return checkpoint
