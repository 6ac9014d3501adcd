import doctest
import runpy
from pathlib import Path

import pytest
import torch
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR, OneCycleLR
from torch.optim.optimizer import register_optimizer_step_post_hook

from asdm2.torch import ASDM2, _optimizer
from asdm2core import Config
from tests.manual import blocks

from .plain import (
    Plain,
    assert_close,
    assert_follows_plain_run,
    assert_identical,
    each_config,
    enough_steps,
    loss_on,
    mlp,
    snapshot,
    train,
    weights,
)


@each_config
@pytest.mark.parametrize("kind", [float, torch.tensor])
def test_groups_and_a_scheduler(config, kind, device):
    model, steps = mlp(device=device), enough_steps(config)
    plain, start = Plain(model, config), weights(model)
    groups = [
        {"params": model[0].parameters(), "lr": kind(0.25), "weight_decay": 0.125},
        {"params": model[1:].parameters()},
    ]
    optimizer = ASDM2(groups, config, module=model)
    scheduler = CosineAnnealingLR(optimizer, 2 * steps)
    for count in range(steps):
        first, rest = (float(x) for x in scheduler.get_last_lr())
        plain.train(1, multiplier=[first] * 2 + [rest] * 4, weight_decay=[0.125] * 2 + [0.0] * 4)
        train(model, optimizer, [count])
        scheduler.step()
    assert rest < 0.6
    assert_close(model, plain.model, start)
    torch.testing.assert_close(optimizer.info.rate, plain.info.rate)


@pytest.mark.parametrize(
    "schedule",
    [
        lambda x: OneCycleLR(x, [1e-4, 1e-3], total_steps=30),
        lambda x: LambdaLR(x, lambda count: min(count / 5, 10 / (count + 5))),
    ],
    ids=["one cycle", "warm-up from 0"],
)
def test_a_script_written_for_adamw_keeps_its_arguments_and_only_ratios_act(schedule):
    model, peak = mlp(), 1e-30
    plain, start = Plain(model, Config()), weights(model)
    groups = [{"params": model[0].parameters(), "lr": 1e-4}, {"params": model[1:].parameters()}]
    optimizer = ASDM2(groups, 1e-3, betas=(0.9, 0.95), eps=1e-8, weight_decay=0.1, fused=True)
    scheduler = schedule(optimizer)
    for count in range(25):
        first, rest = scheduler.get_last_lr()
        peak = max(peak, rest)
        plain.train(1, multiplier=[first / peak] * 2 + [rest / peak] * 4, weight_decay=0.1)
        optimizer.zero_grad()
        loss_on(model, count).backward()
        optimizer.step()
        scheduler.step()
    assert_close(model, plain.model, start)


def test_a_cyclic_scheduler_needs_no_betas():
    model = mlp()
    optimizer = ASDM2(model)
    scheduler = OneCycleLR(optimizer, 1e-3, total_steps=10)
    for count in range(9):
        train(model, optimizer, [count])
        scheduler.step()
    assert optimizer.info.rate < 0.1 * optimizer.info.step_size / (1 - optimizer.info.momentum)


def test_the_largest_rate_is_saved():
    model, other = mlp(), mlp()
    optimizer, resumed = train(model, ASDM2(model, lr=1e-3), 5), ASDM2(other)
    optimizer.param_groups[0]["lr"] = 1e-4
    other.load_state_dict(model.state_dict())
    resumed.load_state_dict(optimizer.state_dict())
    assert train(other, resumed, [5]).info.rate == train(model, optimizer, [5]).info.rate
    assert resumed.info.rate == pytest.approx(0.1 * resumed.info.step_size / 0.3)


def test_a_multiplier_first_set_late_takes_effect(device):
    model, steps = mlp(device=device), enough_steps(Config())
    plain, start = Plain(model, Config()).train(steps).train(5, multiplier=0.1), weights(model)
    optimizer = train(model, ASDM2(model), steps)
    optimizer.param_groups[0]["lr"] = 0.1
    train(model, optimizer, range(steps, steps + 5))
    assert_close(model, plain.model, start)


@pytest.mark.parametrize(
    "config",
    [
        Config(weight_decay=0.1, clip_norm=0.01),
        Config(normalizer="diagonal", max_step_size=1e-5),
        Config(normalizer="diagonal", weight_decay=0.1),
        Config(block=4),
        Config.paper("n", normalizer="matrix", clip_norm=0.1, nesterov=True),
    ],
)
def test_settings_of_the_config(config, device):
    assert_follows_plain_run(mlp(device=device), config)


def test_step_hooks_run_once_a_step_and_see_the_averaged_weights():
    model, seen = mlp(), []
    optimizer = ASDM2(model)
    for register in (
        optimizer.register_step_pre_hook,
        optimizer.register_step_post_hook,
        register_optimizer_step_post_hook,
    ):
        before = weights(train(model, optimizer, 2) and model)
        with register(lambda *_: seen.append(weights(model))):
            train(model, optimizer, 1)
        pre = register == optimizer.register_step_pre_hook
        assert torch.equal(seen.pop(), before if pre else weights(model)) and not seen


def test_the_profiler_sees_the_step():
    model = mlp()
    with torch.autograd.profiler.profile() as profile:
        train(model, ASDM2(model), 1)
    assert "Optimizer.step#ASDM2.step" in {event.name for event in profile.function_events}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m: ASDM2(m, clip_norm=1.0), r"as in Config\(clip_norm"),
        (lambda m: ASDM2(m, "fast"), "must be a Config"),
        (lambda m: ASDM2(m.parameters(), module="model"), "must be a torch.nn.Module"),
        (lambda m: ASDM2([{"params": m.parameters(), "lr": -1}]), "'lr' must be"),
        (lambda m: ASDM2(m, maximize=True), "negate the loss"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(mlp())


def test_a_bad_multiplier_in_mid_run_changes_nothing():
    model = mlp()
    optimizer = train(model, ASDM2(model), 2)
    before = snapshot(model, optimizer)
    optimizer.param_groups[0]["lr"] = float("nan")
    with pytest.raises(ValueError, match="'lr' must be"):
        train(model, optimizer, [2])
    optimizer.param_groups[0]["lr"] = 1.0
    assert_identical(snapshot(model, optimizer), before)


def test_the_docstring_example():
    failed, tried = doctest.testmod(_optimizer)
    assert tried and not failed


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "torch_digits.py"))
    assert float(capsys.readouterr().out.split()[-1]) > 0.85


def test_the_manual():
    names = {}
    for block in blocks("docs/pytorch.md"):
        exec(block, names)
    assert names["loss_on"](names["x"], names["y"]) < 0.01
