import pytest

from asdm2core.tuners import slope
from benchmarks import ablation
from benchmarks.harness import settings
from tests import ROOT


def test_each_constant_is_halved_and_doubled_in_the_core():
    rows = ablation.variants(settings.parse("default"))
    assert [x.run(lambda: slope.WINDOW) for x in rows["WINDOW"]] == [11.5, 46]
    assert [x.run(lambda: slope.MOMENTUM) for x in rows["MOMENTUM"]] == pytest.approx([0.85, 0.4])
    versions = [x.version("torch") for row in rows.values() for x in row]
    assert len(set(versions)) == len(versions)


def test_the_manual_has_a_row_for_each_constant():
    table = (ROOT / "docs/default.md").read_text("utf-8").partition("<!-- ablation -->")[2]
    assert all(f"| {name} |" in table for name in ablation.variants(settings.parse("default")))
