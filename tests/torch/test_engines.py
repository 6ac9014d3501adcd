"""Recorded NumPy, plain PyTorch, Inductor and CUDA graphs all run the one core."""

import copy
import gc
import os
import subprocess
import sys
import weakref
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from asdm2.torch import ASDM2, _engine_choice, _memory, _programs
from asdm2.torch._torch_engine import TorchEngine
from asdm2core import Config

from .conftest import needs_gpu
from .plain import (
    Plain,
    assert_close,
    assert_follows_plain_run,
    assert_identical,
    batch,
    both_tuners,
    each_config,
    enough_steps,
    mlp,
    snapshot,
    squared_error,
    train,
    weights,
)


@pytest.fixture
def compiled_programs(monkeypatch):
    """What Inductor has compiled. A failure would otherwise pass unseen, as a slower step."""
    programs, failures, compiled = [], [], _programs._compiled

    def watched(*args):
        try:
            programs.append(compiled(*args))
        except Exception as error:
            failures.append(error)
            raise
        return programs[-1]

    monkeypatch.setattr(_programs, "_compiled", watched)
    yield programs
    assert not failures


@each_config
def test_plain_pytorch_operations_on_the_cpu(config, monkeypatch):
    monkeypatch.setattr(_engine_choice, "_suits_numpy", lambda _: False)
    assert_follows_plain_run(mlp(), config)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("size", [10, 11, 40_000, 40_001, 140_000])
def test_an_edit_to_one_entry_is_seen(threads, size, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    weight = nn.Parameter(torch.zeros(size))
    optimizer = ASDM2([weight], module=nn.Identity())
    optimizer.step(weight.sum)
    weight.data[-1] = 7
    optimizer.step(weight.sum)
    assert weight[-1] > 6 and weight[0] < 0
    weight.data = weight.data + 7  # in other memory
    optimizer.step(weight.sum)
    assert weight[0] > 6


@pytest.mark.parametrize("on_numpy", [True, False])
def test_a_replaced_engine_is_freed_at_once(device, on_numpy, monkeypatch):
    if not on_numpy:
        monkeypatch.setattr(_engine_choice, "_suits_numpy", lambda _: False)
    model = mlp(device=device)
    optimizer = train(model, ASDM2(model), 25)
    run = optimizer._trainee.run
    recorded = getattr(run.engine._recorder, "_replays", {}).values()
    old = [weakref.ref(x) for x in (run, run.engine, *recorded)]
    del run, recorded
    gc.disable()
    try:
        optimizer.load_state_dict(optimizer.state_dict())
        assert not any(x() for x in old)
    finally:
        gc.enable()


def test_large_products_go_through_pytorchs_threads():
    torch.set_num_threads(2)
    model = mlp(nn.Linear(8, 72), nn.Linear(72, 72), nn.Linear(72, 8))
    plain, start = Plain(model, Config()).train(2), weights(model)
    train(model, ASDM2(model), 2)
    assert_close(model, plain.model, start)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_large_tensors_are_aligned_but_start_at_different_places_in_a_page(dtype):
    shape = (3, _memory.LARGE)
    tensors = [_memory.empty(shape, dtype, torch.device("cpu")) for _ in range(16)]
    assert all((x.shape, x.dtype, x.data_ptr() % 64) == (shape, dtype, 0) for x in tensors)
    assert len({x.data_ptr() % 4096 for x in tensors}) == len(tensors)
    assert _memory.empty_strided(shape, (1, 4), dtype).stride() == (1, 4)


@pytest.mark.slow
def test_a_large_models_programs_take_their_memory_from_us(monkeypatch, compiled_programs):
    asked, allocate = [], _memory.empty_strided
    monkeypatch.setattr(_memory, "LARGE", 64)
    monkeypatch.setattr(_memory, "empty_strided", lambda *a: asked.append(a) or allocate(*a))
    model, config = nn.Linear(6, 2).double(), Config(normalizer="diagonal")
    plain, start = Plain(model, config).train(4), weights(model)
    train(model, ASDM2(model, config, compile=True), 4)
    assert_close(model, plain.model, start)
    assert compiled_programs and asked


def test_a_long_run_meets_every_kind_of_step(device):
    model = nn.Linear(6, 2).to(device, torch.float64)
    plain, start = Plain(model, Config()).train(420), weights(model)
    train(model, ASDM2(model, compile=False), 420)
    assert_close(model, plain.model, start)


def test_the_switch_to_compiled_steps_follows_the_core_and_resumes_bit_for_bit(
    device, monkeypatch, compiled_programs
):
    model, config = nn.Linear(6, 2).to(device, torch.float64), Config(weight_decay=0.1)
    switch = enough_steps(config)
    work = dict.fromkeys(_engine_choice.WORK_BEFORE_COMPILING, switch * len(weights(model)))
    monkeypatch.setattr(_engine_choice, "WORK_BEFORE_COMPILING", work)
    plain, start = Plain(model, config).train(switch + 3), weights(model)
    optimizer = train(model, ASDM2(model, config), switch)
    assert not compiled_programs
    train(model, optimizer, range(switch, switch + 3))
    model.bias.data += 0.25
    plain.theta[1] += 0.25
    plain.train(5)
    train(model, optimizer, range(switch + 3, switch + 6))
    assert compiled_programs
    twin = copy.deepcopy((model, optimizer))
    for each in ((model, optimizer), twin):
        train(*each, range(switch + 6, switch + 8))
    assert_close(model, plain.model, start)
    assert_identical(snapshot(*twin), snapshot(model, optimizer))


@pytest.mark.slow
def test_a_compiled_transpose_with_odd_rows(compiled_programs):
    model, config = nn.Linear(6, 2, bias=False).double(), Config(block=3)
    plain, start = Plain(model, config).train(2), weights(model)
    train(model, ASDM2(model, config, compile=True), 2)
    assert_close(model, plain.model, start)
    assert compiled_programs


def test_a_preset_is_compiled_sooner_than_the_default(monkeypatch):
    compiled = []
    monkeypatch.setattr(_programs, "_compiled", lambda program, _: compiled.append(1) or program)
    monkeypatch.setitem(_engine_choice.WORK_BEFORE_COMPILING, "numpy", 20 * len(weights(mlp())))
    for config, expected in (Config(), False), (Config.paper("n"), True):
        model = mlp()
        train(model, ASDM2(model, config), 4)
        assert bool(compiled) == expected


def test_a_compiled_preset(device, compiled_programs):
    model, config = mlp(device=device), Config.paper("n", t0=1)
    optimizer, _ = assert_follows_plain_run(
        model, config, exact=False, exact_products=False, compile=True
    )
    assert compiled_programs and optimizer.compile_seconds > 0


def test_a_schedule_compiles_nothing_anew(monkeypatch, device):
    compiled = []
    monkeypatch.setattr(_programs, "_compiled", lambda program, _: compiled.append(1) or program)
    counts = []
    for decay in (1.0, 0.9):
        model = mlp(device=device)
        optimizer = ASDM2([{"params": model.parameters(), "lr": 0.5}], module=model, compile=True)
        for count in range(enough_steps(Config())):
            train(model, optimizer, [count]).param_groups[0]["lr"] *= decay
        counts.append(len(compiled))
    assert counts[1] == 2 * counts[0] > 0


def test_training_goes_on_without_a_cpp_compiler(tmp_path):
    script = """
import pytest
from tests.torch.plain import Config, assert_follows_plain_run, mlp
with pytest.warns(RuntimeWarning, match="could not compile"):
    assert_follows_plain_run(mlp(), Config(normalizer="diagonal"), compile=True)
"""
    env = {"CXX": str(tmp_path / "missing"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    root = __file__.rpartition("tests")[0]
    subprocess.run([sys.executable, "-c", script], env=os.environ | env, cwd=root, check=True)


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
        for count in range(450 if config.tuner == "slope" else 30):
            # By then each kind of step has been compiled, which may wait.
            if count == (330 if config.tuner == "slope" else 20):
                torch.cuda.set_sync_debug_mode("error")
            optimizer.step(closure)
            scheduler.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not optimizer.info.skipped


@needs_gpu
def test_a_plain_gpu_step_launches_its_arithmetic_as_one_graph(monkeypatch):
    model, replays, replay = mlp(device="cuda"), [], torch.cuda.CUDAGraph.replay
    optimizer = train(model, ASDM2(model, compile=False), 450)
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda x: replays.append(replay(x)))
    train(model, optimizer, range(450, 480))
    assert len(replays) == 30


@both_tuners
def test_graphs_get_each_steps_inputs_at_their_fixed_addresses(config, monkeypatch):
    """A stand-in that, like a CUDA graph, runs nothing when captured and keeps its tensors."""
    replays, make = [], TorchEngine.__init__

    def capture(program, inputs):
        inputs = list(inputs)
        outputs = program(*(x.clone() for x in inputs))

        def replay():
            replays.append(torch._foreach_copy_(outputs, program(*inputs)))

        return SimpleNamespace(replay=replay), outputs

    def with_graphs(engine, *args):
        make(engine, *args)
        engine._recorder = SimpleNamespace(device=-1, capture=capture)

    monkeypatch.setattr(_engine_choice, "_suits_numpy", lambda _: False)
    monkeypatch.setattr(TorchEngine, "__init__", with_graphs)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    assert_follows_plain_run(mlp(), config)
    assert bool(replays) == (config.tuner == "slope")  # the presets' products are new tensors
