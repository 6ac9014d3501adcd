"""The examples and the manual's code do what they say."""

import doctest
import re
import runpy
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from asdm2 import Config
from asdm2.jax import _loss, _optimizer, averaged, export_state, freeze, optimizer

from .problem import DIAGONAL, assert_close, assert_equal

ROOT = Path(__file__).parents[2]


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"jax_{name}.py"))


@pytest.mark.parametrize("name", ["flax", "equinox"])
@pytest.mark.slow
def test_example_learns_the_digits(name):
    assert example(name)["main"](steps=300) > 0.85


@jax.default_matmul_precision("highest")
def test_flax_evaluates_again_with_the_same_dropout_and_no_side_effects():
    flax = example("flax")

    def difference(grads, state, params, *, value_fn, grad):
        again = jax.grad(value_fn)(params)
        return jax.tree.map(jnp.subtract, again, grad), state

    probe = optax.GradientTransformationExtraArgs(optax.init_empty_state, difference)
    model, twin = (flax["network"](nnx.Rngs(0)) for _ in range(2))
    x, y = np.random.default_rng(0).random((16, 64), np.float32), np.arange(16) % 10
    flax["train_step"](model, nnx.Optimizer(model, probe, wrt=nnx.Param), x, y)
    nnx.jit(flax["loss"])(twin, x, y)
    kept = nnx.Any(nnx.Param, nnx.BatchStat, nnx.RngCount)
    assert_close(nnx.state(model, kept), nnx.state(twin, kept), 1e-5)


def test_the_state_inside_an_nnx_optimizer_exports_and_freezes():
    model = nnx.Linear(2, 3, param_dtype=jnp.bfloat16, rngs=nnx.Rngs(0))
    model.bias[...] = jnp.ones(3, jnp.bfloat16)
    wrapped = nnx.Optimizer(model, optimizer(DIAGONAL), wrt=nnx.Param)

    @nnx.jit
    def step(model, wrapped):
        params = nnx.state(model)
        wrapped.update(model, params, value_fn=lambda p: optax.tree.norm(p, squared=True) / 2)

    step(model, wrapped)
    wrapped.opt_state = freeze(wrapped.opt_state)
    step(model, wrapped)
    exported = export_state(wrapped.opt_state, DIAGONAL)
    assert (exported["frozen"], exported["state"]["calls"]) == (True, 2)


def test_orbax_resumes_exactly_with_the_stored_config(tmp_path):
    train = example("orbax")["train"]
    train(tmp_path / "broken", 25, Config())
    resumed = train(tmp_path / "broken", 60, Config.paper("b"))
    assert_equal(resumed, train(tmp_path / "whole", 60, Config()))


@pytest.fixture
def released(tmp_path):
    """Folders that format 3's example saved after 60 steps. The archive is never regenerated."""
    shutil.unpack_archive(Path(__file__).with_name("format-3-orbax.zip"), tmp_path)
    return tmp_path


def test_orbax_resumes_a_released_run_of_the_default(released):
    orbax = example("orbax")
    losses = [
        orbax["loss"](averaged(**orbax["train"](released / "default", steps, Config())), 60)
        for steps in (60, 63, 70, 80, 200)
    ]
    assert losses[0] == pytest.approx(0.00455, rel=0.01)  # as that example printed
    assert losses[-1] < losses[1] and max(losses) < 1.1 * losses[0]


def test_orbax_resumes_a_released_run_of_a_preset_as_before(released):
    train = example("orbax")["train"]
    resumed = train(released / "n", 70, Config())
    assert_close(
        resumed["params"], train(released / "whole", 70, Config.paper("n"))["params"], 1e-3
    )


@pytest.mark.parametrize("module", [_loss, _optimizer], ids=["accumulated", "optimizer"])
def test_docstring(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > 0 == failed


def test_the_manual_runs_from_top_to_bottom():
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/jax.md").read_text("utf-8"), re.S):
        exec(code, names)
    assert names["loss"](names["answer"], names["batch"]) < 0.01
