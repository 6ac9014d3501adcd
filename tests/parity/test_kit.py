"""Recording, comparing, reading trace files, and the command."""

import copy
import json
import math
import shutil

import array_api_strict as strict
import numpy as np
import pytest

from asdm2 import parity
from asdm2.numpy import ASDM2
from asdm2.parity import Mismatch, Recording, compare, record
from asdm2.parity.__main__ import main
from asdm2.parity._cases import FOLDER
from tests.support import Bowl, Run, each_config


@pytest.fixture
def folder(tmp_path):
    shutil.copy(FOLDER / "b_far_start.json", tmp_path)
    return tmp_path


def edit(folder, change):
    path = folder / "b_far_start.json"
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))


@each_config
def test_a_run_of_ones_own_is_compared_across_backends(config, tmp_path):
    def on_numpy():
        problem = Bowl([(3, 2), (2,)])
        opt = ASDM2(problem.start, config)
        for t in range(8):
            info = opt.step(problem.grad(t))
            yield info, dict(zip("wx", opt.params, strict=True)) if t % 2 else None

    def on_strict():
        problem = Bowl([(3, 2), (2,)], convert=strict.asarray)
        run = Run.start(problem.start, config)
        for t in range(8):
            run = run.train(problem, 1)
            yield run.info, run.answer if t % 2 else None

    record(on_numpy()).save(tmp_path / "numpy.json")
    assert Recording.load(tmp_path / "numpy.json") == record(on_numpy())
    assert compare(record(on_strict()), Recording.load(tmp_path / "numpy.json")).error < 1e-9


@pytest.mark.parametrize(
    ("change", "step", "field"),
    [
        (lambda s: s[2].update(momentum=0.50001), 3, "momentum"),
        (lambda s: (s[4].update(step_size=1), s[1]["theta_bar"].reverse()), 2, "theta_bar"),
        (lambda s: s[3].update(theta_bar=[0, math.nan, 0, 0]), 4, "theta_bar"),
        (lambda s: s[3].update(rate=math.inf), 4, "rate"),
        (lambda s: s[0].update(skipped=True), 1, "skipped"),
        (lambda s: s[1].update(theta_bar=None), 2, "size of theta_bar"),
        (lambda s: s.pop(), 6, "number of steps"),
        (lambda s: s.clear(), 1, "number of steps"),
    ],
)
def test_the_first_step_and_field_that_diverge_are_named(folder, change, step, field):
    expected = Recording.load(folder / "b_far_start.json")
    got = copy.deepcopy(expected)
    change(got.steps)
    with pytest.raises(Mismatch, match=f"step {step}, {field}: got") as caught:
        compare(got, expected)
    assert caught.value.first[1:3] == (step, field)


def test_a_check_of_nothing_does_not_pass():
    for options in {"traces": []}, {"dtypes": []}, {"dtypes": "float32"}:
        with pytest.raises(ValueError, match="check needs at least one trace"):
            parity.check(lambda case: [], **options)
    with pytest.raises(ValueError, match="no steps"):
        compare(Recording([]), Recording([]))
    with pytest.raises(ValueError, match="tolerance must be"):
        compare(Recording([]), Recording([]), math.nan)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda c: c.update(format=2), "has trace format 2.*Upgrade"),
        (lambda c: c.update(format="1"), "is damaged.*not a whole number"),
        (lambda c: c.pop("format"), "is damaged.*no 'format'"),
        (lambda c: c.pop("problem"), "is damaged.*no 'problem'"),
        (lambda c: c["steps"].pop(), "is damaged.*5 of its 6 steps"),
        (lambda c: c["steps"][1].update(rate="0,5"), "is damaged.*rate of step 2 is '0,5'"),
        (lambda c: c["steps"][1]["theta_bar"].pop(), "is damaged.*theta's 4 entries"),
        (lambda c: c["problem"]["y"].pop(), "is damaged.*y has shape"),
        (lambda c: c["problem"]["config"].update(rho=2), "is damaged.*rho must be"),
        (lambda c: c["problem"]["config"].pop("rho"), "is damaged.*rho"),
    ],
)
def test_a_damaged_or_newer_trace_is_explained(folder, damage, message):
    edit(folder, damage)
    with pytest.raises(ValueError, match=f"b_far_start.json {message}"):
        parity.golden_traces(folder)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(folder, encoding):
    path, before = folder / "b_far_start.json", parity.golden_traces(folder)
    path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    assert parity.golden_traces(folder) == before


def test_the_command_prints_and_writes_a_table(folder, capsys, monkeypatch):
    present = "numpy", "array-api-strict"
    monkeypatch.setattr("asdm2.parity.__main__._is_installed", present.__contains__)
    assert main(["--traces", str(folder), "--json", str(folder / "out")]) == 0
    rows = json.loads((folder / "out").read_bytes())
    assert [row["result"] for row in rows] == ["ok"] * 4 + ["skipped"] * 4
    assert all(0 < row["error"] <= row["tolerance"] for row in rows[:4])
    assert "not installed" in capsys.readouterr().out.splitlines()[-1]
    # A backend that was asked for by name may not be missing.
    with pytest.raises(SystemExit, match="2"):
        main(["--traces", str(folder), "--backend", "torch"])
    assert "torch is not installed" in capsys.readouterr().err


def test_the_command_fails_on_a_mismatch(folder, capsys):
    edit(folder, lambda c: c["steps"][3].update(discount=0.5))
    paths = [str(place / "b_far_start.json") for place in (folder, FOLDER)]
    assert main(["--traces", str(folder), "--backend", "numpy"]) == 1
    assert "b_far_start in float64, step 4, discount" in capsys.readouterr().out
    assert main(["--compare", *paths]) == 1
    assert "step 4, discount: got 0.5, expected 1.0" in capsys.readouterr().out
    assert main(["--compare", *paths, "--tolerance", "0.6"]) == 0


@pytest.mark.parametrize("content", [b"", b'{"format": 1, "ste', b"[]", np.ones(4).tobytes()])
def test_the_command_explains_an_unreadable_file(folder, capsys, content):
    (folder / "other.json").write_bytes(content)
    with pytest.raises(SystemExit, match="2"):
        main(["--traces", str(folder)])
    assert "other.json is damaged or is not a trace" in capsys.readouterr().err
