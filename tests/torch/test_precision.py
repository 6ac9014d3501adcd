import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from asdm2.torch import ASDM2
from asdm2core import Config

from .plain import (
    Plain,
    assert_close,
    assert_follows_plain_run,
    batch,
    both_tuners,
    each_config,
    enough_steps,
    loss_on,
    mlp,
    train,
    weights,
)


def bf16(device, **options):
    return torch.autocast(device.type, dtype=torch.bfloat16, **options)


@both_tuners
def test_autocast_around_the_step_equals_autocast_inside_it(config, device):
    def inside(model, count):
        with bf16(device):
            return loss_on(model, count)

    model, steps = mlp(device=device, dtype=torch.float32), enough_steps(config)
    other, start = copy.deepcopy(model), weights(model)
    plain = Plain(model, config).train(2, inside)
    optimizer = train(model, ASDM2(model, config), 2, inside)
    assert_close(model, plain.model, start, 0.02)
    train(model, optimizer, range(2, steps), inside)
    with bf16(device):
        train(other, ASDM2(other, config), steps)
        evaluated = loss_on(other, 0)
    assert torch.equal(weights(other), weights(model))
    assert evaluated == inside(model, 0)


@pytest.mark.parametrize("switch", ["old", "new"])
def test_our_matrix_products_run_in_true_float32(switch, device):
    matmul, seen = torch.backends.cuda.matmul, []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten.bmm.default:  # the model has none
                seen.append((args[0].dtype, matmul.fp32_precision))
            return func(*args, **(kwargs or {}))

    model = mlp(device=device, dtype=torch.bfloat16)
    try:
        if switch == "old":
            torch.set_float32_matmul_precision("high")
        else:
            matmul.fp32_precision = "tf32"
        with bf16(device), Watch():
            train(model, ASDM2(model), 2)
        assert matmul.fp32_precision == "tf32"
        assert switch == "new" or torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert set(seen) == {(torch.float32, "ieee")}


@pytest.mark.parametrize(
    ("dtype", "compile"),
    [
        (torch.bfloat16, False),
        (torch.float16, False),
        pytest.param(torch.bfloat16, True, marks=pytest.mark.slow),
    ],
)
def test_narrow_parameters_lose_no_updates(dtype, compile, device):
    """Each step is far below the spacing of the weights, and the gradient is the same in both."""
    config, ends = Config(normalizer="diagonal", max_step_size=2e-5), []
    for kind, compiled in ((dtype, compile), (torch.float32, False)):
        weight = nn.Parameter(torch.full((4,), 1.5, dtype=kind, device=device))
        optimizer = ASDM2([weight], config, module=nn.Identity(), average=False, compile=compiled)
        for _ in range(300):
            optimizer.step(weight.sum)
        ends.append(weight.detach().float())
        state = optimizer.state_dict()["state"][0]
        assert state["mean_square"].dtype == state["average_point"].dtype == torch.float32
    assert (ends[1] < 1.5 - torch.finfo(dtype).eps).all()
    torch.testing.assert_close(*ends, rtol=0, atol=torch.finfo(dtype).eps)


@each_config
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_narrow_model_with_a_float32_layer_follows_the_core(config, dtype, device):
    model = mlp(nn.LayerNorm(8), device=device, dtype=dtype)
    model[2].float().register_forward_pre_hook(lambda _, args: args[0].float())
    model[2].register_forward_hook(lambda _, args, output: output.to(dtype))
    plain, start = Plain(model, config).train(3), weights(model)
    optimizer = train(model, ASDM2(model, config), 3)
    assert_close(model, plain.model, start, 0.1)
    assert not train(model, optimizer, range(3, enough_steps(config))).info.skipped


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_plain_steps_follow_each_new_gradient_of_a_narrower_parameter(dtype, device):
    """The loss is linear, so that rounding of the weights cannot grow into another gradient."""

    def loss(model, count):
        return sum((p * batch(count)[0][i].to(p)).sum() for i, p in enumerate(model))

    kinds = dtype, torch.float64
    model = nn.ParameterList(torch.zeros(6, dtype=kind, device=device) for kind in kinds)
    assert_follows_plain_run(model, Config(), loss)


def test_an_error_leaves_tf32_as_it_was(monkeypatch):
    def fail(*_, **__):
        raise KeyboardInterrupt

    model = mlp()
    torch.set_float32_matmul_precision("high")
    try:
        optimizer = train(model, ASDM2(model), 1)
        monkeypatch.setattr(torch.Tensor, "addcmul_", fail)
        with pytest.raises(KeyboardInterrupt):
            train(model, optimizer, 1)
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_an_edit_to_narrow_weights_is_kept_exactly(device):
    model = mlp(device=device, dtype=torch.bfloat16)
    optimizer = train(model, ASDM2(model), 5)
    model[0].weight.data.fill_(0.125)
    optimizer.average = False
    optimizer.average = True
    assert (model[0].weight == 0.125).all()


def test_the_default_trains_under_loss_scaling(device):
    model, scaler = mlp(device=device, dtype=torch.float32), torch.amp.GradScaler(device.type)
    plain, start, optimizer = Plain(model, Config()).train(10), weights(model), ASDM2(model)
    for count, overflow in [(count, 1) for count in range(10)] + [(0, float("inf"))]:
        optimizer.zero_grad()
        scaler.scale(overflow * loss_on(model, count)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert_close(model, plain.model, start, 1e-3)


@pytest.mark.parametrize("how", ["step", "unscale in closure"])
def test_a_preset_refuses_loss_scaling_in_favour_of_bf16(how, device):
    model, scaler = mlp(device=device, dtype=torch.float32), torch.amp.GradScaler(device.type)
    optimizer, before = ASDM2(model, Config.paper("n")), weights(model)

    def closure(unscale=False):
        scaler.scale(loss_on(model, 0)).backward()
        if unscale:
            scaler.unscale_(optimizer)

    with pytest.raises((TypeError, ValueError), match="bf16, which needs no scaling"):
        if how == "unscale in closure":
            optimizer.step(partial(closure, True))
        closure()
        scaler.step(optimizer)
    assert torch.equal(weights(model), before)
