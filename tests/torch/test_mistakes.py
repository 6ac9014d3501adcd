"""Habits from other optimizers that autograd would accept, or explain badly."""

import copy

import pytest
import torch
from torch import nn
from torch.optim.lr_scheduler import LinearLR, OneCycleLR

from asdm2.torch import ASDM2
from asdm2core import Config


def train(model, optimizer, scheduler=None):
    for _ in range(30):
        optimizer.step(lambda: model(torch.ones(3)).square().sum())
        if scheduler:
            scheduler.step()


@pytest.mark.parametrize("in_group", [True, False])
def test_a_learning_rate_as_the_multiplier_gets_a_warning(in_group):
    model = nn.Linear(3, 2)
    optimizer = ASDM2([{"params": model.parameters(), "lr": 1e-3 if in_group else 1.0}])
    scheduler = None if in_group else OneCycleLR(optimizer, 3e-3, 100, cycle_momentum=False)
    with pytest.warns(UserWarning, match="looks like a learning rate") as warned:
        train(model, optimizer, scheduler)
    assert len(warned) == 1


def test_a_slow_warm_up_gets_none():
    model = nn.Linear(3, 2)
    optimizer = ASDM2(model)
    train(model, optimizer, LinearLR(optimizer, 1e-6, total_iters=100_000))  # warnings are errors
    assert optimizer.param_groups[0]["lr"] < 1e-3


def test_a_closure_on_a_copy_of_the_model_gets_a_warning():
    model = nn.Linear(3, 2)
    with pytest.warns(UserWarning, match="not with a copy"):
        train(copy.deepcopy(model), ASDM2(model))


@pytest.mark.parametrize("backward_first", [True, False])
def test_a_loss_from_before_the_step_is_explained(backward_first):
    model = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 1))
    loss = model(torch.ones(3)).square().sum()
    if backward_first:
        loss.backward()
    with pytest.raises(RuntimeError, match="move the whole forward pass into it"):
        ASDM2(model, Config.paper("n")).step(lambda: loss)
