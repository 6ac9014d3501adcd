"""The cost benchmark measures what it says, and reports it without flattery."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from asdm2 import Config
from benchmarks.cost import cases, gpu, report, updates, whole
from benchmarks.cost.__main__ import main
from benchmarks.cost.array_updates import numpy_adamw
from benchmarks.cost.cases import Update, Whole
from benchmarks.cost.jax_updates import stand_in
from benchmarks.cost.targets import targets
from benchmarks.harness.store import Store

MACHINE = dict.fromkeys(["hardware", "python", "torch", "jax", "optax"], "x")


def invented(case):
    """A result in which ours takes twice as long as the baseline."""
    size = getattr(case, "size", 1)
    times = {"ours": 2e-9, "adamw": 1e-9, "baseline": 1e-9, "copy": 4e-10}
    record = {name: seconds * size for name, seconds in times.items()}
    return record | {"state": 12 * size, "scratch": 4 * size, "words": 9, "compile": 1.0}


@pytest.mark.parametrize("device", cases.INTERFACES)
def test_every_target_is_settled_by_the_first_cases(device):
    planned = cases.ordered(device)
    assert len(set(planned)) == len(planned) > 120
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
    assert "| jax | diagonal | 20.0 | 10.0 | 36 | 20 | 90% |" in text
    assert "| jax | diagonal | 3.00 | 6.00 | 6.00 |" in text
    assert report.block(store, "cpu") == "Not measured."


def test_the_command_measures_writes_the_page_and_resumes(tmp_path, own_environment):
    page = shutil.copy(report.PAGE, tmp_path)
    arguments = ["--results", str(tmp_path), "--page", page, "--only", "core/diagonal/1000/"]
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
    vectors = (record["words"] - 2) // 2
    assert vectors <= record["state"] / (4 * size) < vectors + 0.01
    assert 0 < record["scratch"] / (4 * size) < 20
    assert record["ours"] > record["copy"] > 0


def test_bytes_of_the_paper():
    assert updates.words_moved(Config.paper("n")) == 2 * (1 + 10) + 4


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
