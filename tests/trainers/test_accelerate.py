import copy

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader

from asdm2.accelerate import backward, metrics
from asdm2.torch import ASDM2
from asdm2core import Config
from tests.torch.plain import assert_close, both_tuners, loss_on, mlp, squared_error, weights
from tests.torch.processes import WORLD, run_all

from .common import CLIP, MICRO, ROWS, STEPS, plain_run, rows, run_example


@pytest.fixture(autouse=True)
def _fresh_accelerate():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def fit(model, config, data, size=ROWS, load=None, save=None, **options):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=MICRO, **options)
    model, optimizer, loader = accelerator.prepare(
        model, ASDM2(model, config), DataLoader(data, size)
    )
    if load:
        accelerator.load_state(load)
    losses, rates = [], []
    for x, y in loader:
        with accelerator.accumulate(model):
            losses.append(backward(accelerator, optimizer, squared_error, model, x, y))
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), CLIP)
            optimizer.step()
            optimizer.zero_grad()
        if accelerator.sync_gradients:
            rates.append(metrics(optimizer)["learning_rate"])
    if save:
        accelerator.save_state(save)
    return torch.stack(losses).view(-1, MICRO).mean(1).tolist(), rates


@both_tuners
def test_accumulation_clipping_losses_and_rates_equal_the_plain_run(config):
    model = mlp()
    start, (expected, losses, rates) = weights(model), plain_run(model, config)
    assert fit(model, config, rows()) == (pytest.approx(losses), pytest.approx(rates))
    assert_close(model, expected, start)


def test_resuming_changes_no_bit(tmp_path):
    whole, cut = mlp(), 7 * MICRO * ROWS
    first, second = copy.deepcopy(whole), mlp()
    fit(whole, Config(), rows())
    fit(first, Config(), rows()[:cut], save=tmp_path)
    fit(second, Config(), rows()[cut:], load=tmp_path)
    assert torch.equal(weights(second), weights(whole))


def test_bf16_stays_near_the_plain_run():
    model = mlp(dtype=torch.float32)
    _, expected, _ = plain_run(model, Config(), 8)
    losses, _ = fit(model, Config(), rows(8), mixed_precision="bf16")
    assert losses == pytest.approx(expected, rel=0.03) and losses != pytest.approx(expected)


def test_fp16_is_refused():
    with pytest.raises(ValueError, match="bf16, which needs no scaling"):
        fit(mlp(), Config(), rows(1), mixed_precision="fp16")


def test_a_closure_under_accumulate_is_refused():
    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), mlp()
    before, (model, optimizer) = weights(model), accelerator.prepare(model, ASDM2(model))
    with pytest.raises(ValueError, match="only the last micro-batch"):
        for _ in range(2):
            with accelerator.accumulate(model):
                optimizer.step(lambda: loss_on(model, 0))
    assert torch.equal(weights(model), before)


def on_each_process(rank, folder):
    model = mlp()
    start, (expected, _, _) = weights(model), plain_run(model, Config())
    fit(model, Config(), rows(STEPS), size=ROWS // WORLD)
    assert_close(model, expected, start)


def sharded_with_no_integration(rank, folder):
    model = mlp()
    start, (expected, _, _) = weights(model), plain_run(model, Config(), transform=None)
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=MICRO)
    fully_shard(model, mesh=init_device_mesh("cpu", (WORLD,)))  # accelerate shards only on a GPU
    optimizer, loader = accelerator.prepare(ASDM2(model), DataLoader(rows(), ROWS // WORLD))
    for x, y in loader:
        with accelerator.accumulate():
            accelerator.backward((model(x) - y).square().mean())
            optimizer.step()
            optimizer.zero_grad()
    assert_close(model, expected, start)


@pytest.mark.slow
def test_two_processes_equal_the_plain_run(tmp_path):
    cases = {"ddp": on_each_process, "fsdp": sharded_with_no_integration}
    assert run_all(cases, tmp_path) == dict.fromkeys(cases, "")


def test_the_example(monkeypatch, capsys):
    run_example("accelerate_digits.py", monkeypatch)
    assert float(capsys.readouterr().out.split()[-1]) > 0.85
