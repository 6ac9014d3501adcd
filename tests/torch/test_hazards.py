"""Ordinary situations in which an optimizer could silently give a wrong result."""

import copy
import itertools
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.overrides import TorchFunctionMode

from asdm2.torch import ASDM2
from asdm2core import Config

from .plain import assert_close, both_tuners, loss_on, mlp, snapshot, train, weights


def test_a_clamp_after_each_step_holds_and_trains_as_well_as_adam(device):
    start = [torch.rand(shape, device=device) for shape in ((40, 6), (6, 30))]
    target, losses = torch.rand(40, 30, device=device), []
    for make in (partial(torch.optim.Adam, lr=1e-2), ASDM2):
        factors = [nn.Parameter(x.clone()) for x in start]
        optimizer = make(factors)
        for _ in range(300):
            optimizer.zero_grad()
            (loss := mse_loss(factors[0] @ factors[1], target)).backward()
            optimizer.step()
            for factor in factors:
                factor.data.clamp_(min=0)
        losses.append(loss.item())
    assert losses[1] < 1.05 * losses[0]
    with optimizer.averaged():
        assert min(factor.min() for factor in factors) >= 0


@both_tuners
def test_what_a_forward_pass_writes_to_the_weights_lasts(config):
    table = nn.Embedding(4, 8, max_norm=1.0)
    table.weight.data *= 10
    optimizer = ASDM2(table, config)
    optimizer.step(lambda: 1e-3 * table(torch.arange(4)).sum())
    assert table.weight.norm(dim=1).max() < 2


@pytest.mark.parametrize("steps", [20, 103])
def test_weights_written_far_away_stay_there(steps):
    model = mlp()
    optimizer = train(model, ASDM2(model), steps)
    model[0].weight.data.fill_(7.0)
    with optimizer.averaged():
        torch.testing.assert_close(model[0].weight, torch.full_like(model[0].weight, 7.0))
    train(model, optimizer, range(steps, steps + 3))
    assert (model[0].weight - 7).abs().max() < 0.5


def test_what_is_written_within_averaged_lasts():
    model = mlp()
    optimizer = train(model, ASDM2(model), 20)
    others = weights(model[2])
    with optimizer.averaged():
        model[0].bias.data.fill_(3.0)
    assert (model[0].bias == 3).all() and torch.equal(weights(model[2]), others)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_entries_that_are_pruned_and_masked_in_mid_run_stay_at_zero(dtype):
    model = mlp(dtype=dtype)
    optimizer, keep = train(model, ASDM2(model), 20), torch.ones(8, 8, dtype=dtype).tril()
    model[2].weight.data *= keep
    model[2].weight.register_hook(lambda grad: grad * keep)
    train(model, optimizer, range(20, 30))
    assert not model[2].weight.triu(1).any()


def test_a_parameter_without_a_gradient_stays_still():
    model = nn.ModuleList([mlp(), mlp()])
    optimizer = ASDM2(model, weight_decay=0.1)
    train(model, optimizer, 20, lambda m, count: loss_on(m[0], count) + loss_on(m[1], count))
    before = weights(model[1])
    train(model[0], optimizer, range(20, 25))
    assert torch.equal(weights(model[1]), before)


@both_tuners
@pytest.mark.parametrize("view", [lambda x: x, torch.t], ids=["same", "transposed"])
def test_parameters_on_one_storage_train_as_one_tied_weight(config, view, device):
    class Tied(nn.Module):
        def __init__(self, by_memory):
            super().__init__()
            torch.manual_seed(0)
            self.first = nn.Parameter(torch.randn(8, 8, dtype=torch.float64, device=device) / 3)
            self.second = nn.Parameter(view(self.first.data)) if by_memory else None

        def forward(self, x):
            return (x @ self.first).tanh() @ (
                view(self.first) if self.second is None else self.second
            )

    models = [mlp(Tied(by_memory), device=device) for by_memory in (True, False)]
    start = weights(models[1])
    for model in models:
        train(model, ASDM2(model, config, exact_products=False), 12)
    models[0][2].second = None
    assert_close(*models, start)


def test_parameters_that_overlap_in_part_are_refused():
    memory = torch.zeros(8)
    params = [nn.Parameter(memory[:5]), nn.Parameter(memory[3:])]
    with pytest.raises(ValueError, match="share part of their memory"):
        ASDM2(params).step(lambda: sum(p.sum() for p in params))


@both_tuners
def test_complex_parameters_train_as_pairs_and_resume(config, device):
    truth = torch.randn(8, 2, dtype=torch.complex128, device=device)
    whole, pairs = nn.Parameter(0 * truth), nn.Parameter(torch.view_as_real(0 * truth))
    for param, view in ((whole, lambda x: x), (pairs, torch.view_as_complex)):
        optimizer = ASDM2([param], config)
        for count in range(12):
            optimizer.step(lambda p=param, v=view: (v(p) - truth).abs().pow(4).mean())
            if count == 5:
                optimizer.load_state_dict(optimizer.state_dict())
    assert whole.abs().min() > 0
    torch.testing.assert_close(torch.view_as_real(whole), pairs)


def test_a_gradient_that_stays_unusable_raises_and_the_run_can_go_on():
    model = nn.Linear(6, 2).double()
    optimizer = train(model, ASDM2(model), 5)
    with pytest.raises(FloatingPointError, match="Look for NaN"):
        train(model, optimizer, 200, lambda m, count: loss_on(m, count) * torch.nan)
    assert not train(model, optimizer, 1).info.skipped and weights(model).isfinite().all()


class Interrupt(TorchFunctionMode):
    def __init__(self, fatal):
        super().__init__()
        self.calls, self.fatal = itertools.count(), fatal

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if next(self.calls) == self.fatal:
            raise KeyboardInterrupt
        return func(*args, **(kwargs or {}))


@both_tuners
def test_a_run_that_is_interrupted_anywhere_in_a_step_can_be_saved_and_goes_on(config):
    model = mlp()
    optimizer = train(model, ASDM2(model, config, exact_products=False), 12)
    saved, start = snapshot(model, optimizer), weights(model)
    undisturbed = copy.deepcopy((model, optimizer))
    moved = (weights(train(*undisturbed, range(12, 15)) and undisturbed[0]) - start).norm()
    for fatal in itertools.count(0, 61):
        model.load_state_dict(saved[0])
        optimizer.load_state_dict(saved[1])
        try:
            with Interrupt(fatal):
                train(model, optimizer, [12])
            break
        except KeyboardInterrupt:
            optimizer.load_state_dict(optimizer.state_dict())
            train(model, optimizer, range(13, 15))
            assert (weights(model) - weights(undisturbed[0])).norm() < moved
    assert fatal > 500


def test_batch_norm_fits_the_weights_early_in_a_fine_tune():
    def task(turn, size=64):
        x = torch.randn(size, 16)
        return x, (x[:, turn : turn + 4] * x[:, 8:12].sign()).argmax(1)

    def fit(optimizer, turn, steps):
        for x, y in (task(turn) for _ in range(steps)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()

    def block(inputs):
        return nn.Linear(inputs, 64), nn.BatchNorm1d(64), nn.ReLU()

    model = nn.Sequential(*block(16), *block(64), nn.Linear(64, 4))
    fit(torch.optim.Adam(model.parameters(), 1e-2), 0, 300)
    optimizer, (x, y) = ASDM2(model, Config()), task(2, 4096)
    for _ in range(3):
        fit(optimizer, 2, 20)
        as_left, refreshed = copy.deepcopy(model), copy.deepcopy(model)
        torch.optim.swa_utils.update_bn([x], refreshed)
        left, fresh = ((m.eval()(x).argmax(1) == y).float().mean() for m in (as_left, refreshed))
        assert left > 0.97 * fresh
