"""Packed leaves, chunks and compiled steps all follow the one core."""

import copy
import os
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch import nn

from asdm2.torch import ASDM2, _compiler
from asdm2core import Config
from tests import ROOT

from .conftest import needs_gpu
from .plain import (
    Plain,
    assert_close,
    assert_follows_plain_run,
    assert_identical,
    batch,
    both_tuners,
    mlp,
    snapshot,
    squared_error,
    train,
    weights,
)


def wide(device):
    """Its tensors are packed with others, stacked with their like, and large enough for chunks."""
    sizes = [8, 96, 96, 96, 720, 192, 8]
    model = mlp(*map(nn.Linear, sizes, sizes[1:]), device=device)
    model[6].weight.data = model[6].weight.data.t().contiguous().t()
    return model


def test_tensors_of_every_size_follow_the_core(device):
    model, config = wide(device), Config(weight_decay=0.1)
    plain, start = Plain(model, config).train(7), weights(model)
    train(model, ASDM2(model, config), 7)
    assert_close(model, plain.model, start)


def test_the_default_keeps_no_copy_of_the_weights_or_the_gradient():
    model = nn.Linear(1024, 1024, bias=False)
    optimizer = ASDM2(model)
    optimizer.step(lambda: model(torch.randn(4, 1024)).square().mean())
    held = sum(x.nbytes for x in optimizer.state[model.weight].values())
    assert 3 < held / model.weight.nbytes < 3.26


def test_a_long_run_meets_every_kind_of_step(device):
    model = nn.Linear(6, 2).to(device, torch.float64)
    plain, start = Plain(model, Config()).train(210), weights(model)
    train(model, ASDM2(model), 210)
    assert_close(model, plain.model, start)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_the_switch_to_compiled_steps_follows_the_core_and_resumes(backend, device, monkeypatch):
    if backend != "inductor":
        real = partial(torch.compile, backend=backend)
        monkeypatch.setattr(torch, "compile", lambda f, options, **rest: real(f, **rest))
    model, config = nn.Linear(6, 2, bias=False).to(device, torch.float64), Config(weight_decay=0.1)
    monkeypatch.setitem(_compiler.WORK, device.type, ((99 + _compiler.SHORTEST_RUN) * 12, 0))
    plain, start = Plain(model, config).train(108), weights(model)
    optimizer = train(model, ASDM2(model, config), 99)
    assert optimizer.compile_seconds == 0
    train(model, optimizer, range(99, 104))
    twin = copy.deepcopy((model, optimizer))
    with torch.compiler.set_stance("fail_on_recompile"):
        train(model, optimizer, range(104, 108))
    assert optimizer.compile_seconds > 0 and optimizer._training.compiler.works
    assert_close(model, plain.model, start)
    if backend == "inductor":
        assert_identical(
            snapshot(twin[0], train(*twin, range(104, 108))), snapshot(model, optimizer)
        )


@pytest.mark.slow
def test_a_compiled_preset(device):
    model, config = mlp(device=device), Config.paper("n", t0=1)
    optimizer, _ = assert_follows_plain_run(
        model, config, exact=False, exact_products=False, compile=True
    )
    assert optimizer.compile_seconds > 0


@pytest.mark.slow
def test_training_goes_on_without_a_cpp_compiler(tmp_path):
    script = """
import pytest
from tests.torch.plain import Config, assert_follows_plain_run, mlp
with pytest.warns(RuntimeWarning, match="could not compile"):
    assert_follows_plain_run(mlp(), Config(normalizer="diagonal"), compile=True)
"""
    env = {"CXX": str(tmp_path / "missing"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | env, cwd=ROOT, check=True)


@needs_gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@both_tuners
@pytest.mark.parametrize("compile", [False, True])
def test_a_gpu_step_never_waits_for_the_device(config, compile):
    model = mlp(nn.BatchNorm1d(8), device="cuda", dtype=torch.float32)
    optimizer = ASDM2(model, config, compile=compile)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
    closure = partial(squared_error, model, *(x.float().cuda() for x in batch(0)))
    try:
        for count in range(1, 190):
            # By then each kind of step has been compiled, and the next rare check is far off.
            if count == 129:
                torch.cuda.set_sync_debug_mode("error")
            optimizer.step(closure)
            scheduler.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not optimizer.info.skipped
