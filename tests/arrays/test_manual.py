"""The snippets of the pages that need no framework, the docstrings and the autograd example."""

import doctest
import importlib
import runpy

import matplotlib.pyplot as plt
import pytest

from asdm2 import parity
from tests import ROOT
from tests.manual import blocks, readme_test

test_readme = readme_test("numpy")


@pytest.mark.parametrize("page", ["numpy", "checkpoints", "parity", "vendoring", "paper"])
def test_a_pages_snippets_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names, snippets = {}, blocks(f"docs/{page}.md")
    assert snippets
    for snippet in (x for x in snippets if "import torch" not in x):  # see test_moves.py
        exec(snippet, names)
    for name in [name for name in names if name.startswith("test_")]:
        names[name]()
    plt.close("all")


@pytest.mark.parametrize("module", ["asdm2core", "asdm2core._config", "asdm2.numpy"])
def test_docstring_examples(module):
    result = doctest.testmod(importlib.import_module(module))
    assert result.attempted
    assert not result.failed


@pytest.mark.slow
def test_the_autograd_binding_passes_the_kit():
    replay = runpy.run_path(str(ROOT / "examples/autograd_binding.py"))["replay"]
    assert parity.check(replay).error < parity.TOLERANCES["float32"]
