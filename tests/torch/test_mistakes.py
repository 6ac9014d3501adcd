"""Habits from other optimizers that autograd would accept, or explain badly."""

import copy

import pytest
import torch
from torch import nn

from asdm2.torch import ASDM2
from asdm2core import Config


def train(model, optimizer):
    for _ in range(30):
        optimizer.step(lambda: model(torch.ones(3)).square().sum())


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
