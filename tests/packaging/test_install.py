"""The ways in which the project reaches a user, each in a new environment outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import venv

import pytest

from tests import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet"]

NO_FRAMEWORK = """
import importlib.resources, importlib.util, sys
import asdm2, asdm2core
assert importlib.util.find_spec("numpy") is None
for package in asdm2, asdm2core:
    assert package.__file__.startswith(sys.prefix)
    assert (importlib.resources.files(package) / "py.typed").is_file()
    assert all(hasattr(package, name) for name in package.__all__)
assert asdm2.Config is asdm2core.Config
"""
TRAIN = """
import numpy as np
from asdm2.numpy import ASDM2
opt = ASDM2(np.zeros(3))
opt.fit(lambda x, y: (((x - y) ** 2).sum(), 2 * (x - y)), [1.0] * 300)
print(np.abs(opt.params - 1).max())
"""


def output(*command, cwd):
    return subprocess.check_output(command, cwd=cwd, text=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains(source, tmp_path):
    if source == "wheel":
        output(*PIP, "wheel", "--no-deps", ROOT, cwd=tmp_path)
        url = next(tmp_path.glob("asdm2-*.whl")).as_uri()
    else:
        url = ROOT.as_uri().replace("file://", "git+file://localhost")
    venv.create(tmp_path / "env", symlinks=os.name != "nt")
    python = tmp_path / "env" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    install = [*PIP, "--python", python, "install", "--no-compile"]

    if source == "wheel":
        output(*install, f"asdm2 @ {url}", cwd=tmp_path)
        output(python, "-c", NO_FRAMEWORK, cwd=tmp_path)
    output(*install, f"asdm2[numpy] @ {url}", cwd=tmp_path)
    assert float(output(python, "-c", TRAIN, cwd=tmp_path)) < 0.05
    table = output(python, "-m", "asdm2.parity", "--dtype", "float64", cwd=tmp_path)
    assert re.search(r"^numpy +cpu +float64 .* ok ", table, re.MULTILINE)


@pytest.mark.slow
def test_the_demo_sets_itself_up_and_trains(tmp_path):
    for name in "asdm2core", "adapters", "examples", "scripts":
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, tmp_path)
    printed = output(sys.executable, "scripts/demo.py", cwd=tmp_path)
    accuracies = dict(re.findall(r"^(ASDM2|Adam)\b.*accuracy ([\d.]+)%", printed, re.MULTILINE))
    assert float(accuracies["ASDM2"]) > 96
    assert float(accuracies["Adam"]) > 96
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
