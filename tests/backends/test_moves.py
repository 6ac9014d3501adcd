"""One run, handed from each adapter to each other. It needs PyTorch and JAX side by side."""

from functools import cache
from itertools import permutations

import jax
import numpy as np
import optax
import pytest
import torch

import asdm2.jax
import asdm2.numpy
import asdm2.torch
from asdm2 import Config
from tests.manual import blocks

# JAX sorts the names, and PyTorch's adapter the shapes. Two are alike, so no shape gives it away.
SHAPES = {"w": (4, 3), "z": (3,), "a": (4, 3), "b": (3,)}
RANDOM = np.random.default_rng(0)
START = {name: RANDOM.normal(size=shape) for name, shape in SHAPES.items()}
BATCHES = RANDOM.normal(size=(24, 8, 4))
CONFIG = Config(weight_decay=0.05, clip_norm=2.0)


def loss(p, x, tanh):
    return ((tanh(x @ p["w"] + p["z"]) + 0.3 * (x @ p["a"]) + p["b"] - x[:, 1:]) ** 2).mean()


gradient = jax.jit(jax.grad(lambda p, x: loss(p, x, jax.numpy.tanh)))


def in_numpy(saved, batches, config):
    opt = asdm2.numpy.ASDM2(START, config)
    if saved:
        opt.load_state_dict(saved)
    for x in batches:
        opt.step(lambda p, x=x: jax.device_get(gradient(p, x)))
    return opt.state_dict(), opt.params


def in_torch(saved, batches, config):
    model = torch.nn.Module()
    for name, x in START.items():
        model.register_parameter(name, torch.nn.Parameter(torch.tensor(x)))
    opt, p = asdm2.torch.ASDM2(model, config), dict(model.named_parameters())
    if saved:
        opt.import_state(saved)
    for x in torch.tensor(batches):
        opt.step(lambda x=x: loss(p, x, torch.tanh))
    with opt.averaged():
        answer = {name: x.detach().numpy().copy() for name, x in p.items()}
    return opt.export_state(), answer


@cache
def jax_step(config):
    def step(p, state, x):
        def value_fn(p):
            return loss(p, x, jax.numpy.tanh)

        updates, state = asdm2.jax.optimizer(config).update(
            gradient(p, x), state, p, value_fn=value_fn
        )
        return optax.apply_updates(p, updates), state

    return jax.jit(step)


def theta_in(saved):
    return {name: saved["theta"][f"theta[{name!r}]"] for name in SHAPES}


def in_jax(saved, batches, config):
    p = theta_in(saved) if saved else START
    if saved:
        state, config = asdm2.jax.import_state(saved, p)
    else:
        state = asdm2.jax.optimizer(config).init(p)
    for x in batches:
        p, state = jax_step(config)(p, state, x)
    return asdm2.jax.export_state(state, config, p), asdm2.jax.averaged(p, state)


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize(("first", "second"), list(permutations([in_numpy, in_torch, in_jax], 2)))
def test_a_run_goes_on_in_another_library_with_its_own_config(first, second):
    saved, halfway = first(None, BATCHES[:12], CONFIG)
    _, whole = in_numpy(None, BATCHES, CONFIG)
    for rest, expected in ((BATCHES[:0], halfway), (BATCHES[12:], whole)):
        _, answer = second(saved, rest, Config())
        for name in SHAPES:
            np.testing.assert_allclose(answer[name], expected[name], rtol=1e-8)


def test_jax_refuses_the_average_in_place_of_theta():
    saved, answer = in_numpy(None, BATCHES, CONFIG)
    with pytest.raises(ValueError, match="not from their average"):
        asdm2.jax.import_state(saved, answer)


def test_other_names_are_refused_and_change_nothing():
    saved, _ = in_numpy(None, BATCHES[:3], CONFIG)
    model = torch.nn.Linear(4, 3)
    before, opt = model.weight.clone(), asdm2.torch.ASDM2(model)
    with pytest.raises(ValueError, match=r"rename the keys.*theta\['weight'\]"):
        opt.import_state(saved)
    assert torch.equal(model.weight, before)
    assert opt.config == Config()


def test_the_manuals_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks("docs/checkpoints.md"):
        exec(block, names)  # they hold their own assertions
    assert names["optimizer"].config == names["config"]
