"""The cost benchmark measures what it says, and reports it without flattery."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from benchmarks.cost import cases, gpu, programs, report, updates, whole
from benchmarks.cost.__main__ import main
from benchmarks.cost.array_updates import numpy_adamw
from benchmarks.cost.cases import Program, Update, Whole
from benchmarks.cost.jax_updates import stand_in
from benchmarks.cost.targets import targets
from benchmarks.gpu import run, stages
from benchmarks.harness.store import Store

MACHINE = dict.fromkeys(["hardware", "python", "torch", "jax", "optax"], "x")


def invented(case):
    """A result in which ours takes twice as long as the baseline."""
    size = getattr(case, "size", 1)
    times = {
        "ours": 2e-9,
        "adamw": 1e-9,
        "baseline": 1e-9,
        "ours_peak": 5e-9,
        "baseline_peak": 4e-9,
    }
    record = {name: seconds * size for name, seconds in times.items()}
    return record | {"state": 12 * size, "scratch": 4 * size, "compile": 1.0}


@pytest.mark.parametrize("device", cases.INTERFACES)
def test_every_target_is_settled_by_the_first_cases(device):
    planned = cases.ordered(device)
    assert len(set(planned)) == len(planned) > 50
    first = {case: invented(case) for case in planned[:40]}
    assert all(target.value is not None for target in targets(first, device))
    assert all(target.value is None for target in targets({}, device))


def test_shapes_hold_exactly_the_size():
    for case in cases.ordered("cpu"):
        if isinstance(case, Update):
            assert sum(rows * columns for rows, columns in case.shapes) == case.size


def test_the_tables_tell_met_from_missed_and_from_not_measured(tmp_path):
    store = Store(tmp_path / report.FILE)
    for case in cases.ordered("gpu"):
        if case != Whole("jax", "default", "attention", cases.STEPS):
            store.add(cases.key_of(case, "gpu"), invented(case) | {"machine": MACHINE})
    text = report.block(store, "gpu")
    assert "AdamW steps | jax | 2.00 | 1.5 | **no** |" in text
    assert "over AdamW's | jax | 2.00 | 3 | yes |" in text
    assert "other model | jax | - | 1.5 | not measured |" in text
    assert "A step of gpt-2, in AdamW steps | torch-eager | 2.00 | 1.1 | **no** |" in text
    assert "| jax | default | 3.00 | 6.00 | 6.00 |" in text
    assert report.block(store, "cpu") == "Not measured."


def test_the_command_measures_writes_the_page_and_resumes(tmp_path, own_environment):
    page = shutil.copy(report.PAGE, tmp_path)
    arguments = ["--results", str(tmp_path), "--page", page, "--only", "core/d.*/1000/"]
    assert main(arguments) == 0
    raw = (tmp_path / report.FILE).read_text()
    assert len(raw.splitlines()) == 2
    assert " 2 of " in (tmp_path / "cost.md").read_text("utf-8")
    assert main(arguments) == 0
    assert (tmp_path / report.FILE).read_text() == raw


@pytest.mark.parametrize("interface", ["core", "numpy", "torch-eager", "jax"])
def test_memory_is_that_of_the_optimizer(interface, monkeypatch):
    size = 1100 * 1000
    monkeypatch.setattr(cases, "TYPICAL", size)
    monkeypatch.setattr(updates, "_MOST", 5)
    record = updates.measure(Update(interface, "diagonal", size), "cpu")
    assert 3 <= record["state"] / (4 * size) < 3.01
    assert 0 < record["scratch"] / (4 * size) < 20
    assert record["ours"] > 0 < record["adamw"]


@pytest.mark.slow
def test_a_program_runs_with_both_optimizers():
    record = programs.measure(Program("keras-torch", "default", "dense", 1, 1), "cpu")
    assert record["ours_peak"] > record["baseline_peak"] > 0 < record["ours"]


def test_the_gpu_command_fits_ten_minutes_and_names_what_failed(tmp_path):
    assert sum(limit for limit, _ in stages(tmp_path)) < 600
    modules = {"good": ["platform"], "bad": ["no_such_module"]}
    assert run(modules, 60, tmp_path) == ["bad"]
    assert run({"slow": ["timeit", "import time; time.sleep(60)"]}, 0.5, tmp_path) == ["slow"]
    assert "Stopped after" in (tmp_path / "slow.txt").read_text()


def test_a_whole_run_times_both_optimizers():
    record = whole.measure(Whole("torch", "default", "wide-mlp", 3), None, "cpu")
    assert record["ours"] > record["baseline"] > 0


def test_the_stand_in_gives_stored_gradients_and_products():
    slope, first, second = jnp.arange(6.0).reshape(3, 2)
    gradient, product = jax.vjp(jax.grad(stand_in(slope, first, second)), jnp.zeros(2))
    results = [gradient, *product(slope), *product(slope)]
    np.testing.assert_array_equal(results, [slope, first, second])


def test_the_numpy_baseline_is_adamw():
    theta, g = np.random.default_rng(0).normal(size=(2, 300, 300)).astype("f")
    tx = optax.adamw(1e-3, eps=1e-8 / 0.001**0.5, weight_decay=0.01)
    expected = theta + np.array(tx.update(g, tx.init(theta), theta)[0])
    numpy_adamw(g, 1e-3 * 0.001**0.5 / 0.1, theta, np.zeros_like(g), np.zeros_like(g))
    np.testing.assert_allclose(theta, expected, atol=1e-6)


def test_a_profile_is_tallied_by_the_step():
    step = [
        ("cudaLaunchKernel", False),
        ("triton_poi_fused_0", True),
        ("gemm", True),
        ("Memcpy DtoD (Device -> Device)", True),
        ("Memcpy DtoH (Device -> Pinned)", True),
    ]
    assert gpu.tally(step * 2, 2) == {"kernels": 2, "launches": 1, "reads": 1}
    assert gpu.tally(step[:1], 1) == {}
