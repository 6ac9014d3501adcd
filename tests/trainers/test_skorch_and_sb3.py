"""Libraries that take an optimizer's class, and make it with their own arguments."""

import copy

import numpy as np
import pytest
import torch
from skorch import NeuralNetRegressor
from stable_baselines3 import PPO
from torch import nn

from asdm2.torch import ASDM2
from tests.torch.plain import batch, weights


def test_skorch_trains_as_well_as_adamw_runs_each_batch_once_and_resumes(tmp_path):
    x, y = (part.float().numpy() for part in batch(0, 512))
    module, calls = nn.Sequential(nn.Linear(6, 32), nn.Tanh(), nn.Linear(32, 2)), []

    def net(kind):
        options = {"lr": 1e-3, "max_epochs": 8, "batch_size": 32, "train_split": None, "verbose": 0}
        return NeuralNetRegressor(copy.deepcopy(module), optimizer=kind, **options).initialize()

    ours = net(ASDM2)
    with ours.module_.register_forward_hook(lambda *_: calls.append(1)):
        ours.partial_fit(x, y)
    assert len(calls) == 8 * 16
    assert ours.score(x, y) > net(torch.optim.AdamW).partial_fit(x, y).score(x, y)
    assert ours.optimizer_.info.rate > 0
    files, twin = {name: tmp_path / name for name in ("f_params", "f_optimizer")}, net(ASDM2)
    ours.save_params(**files)
    twin.load_params(**files)
    for each in (ours, twin):
        each.partial_fit(x, y, epochs=1)
    np.testing.assert_array_equal(twin.predict(x), ours.predict(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # gymnasium's own imports
def test_stable_baselines_learns_as_well_as_with_adamw_and_resumes(tmp_path):
    def agent(kind):
        options = {"n_steps": 512, "n_epochs": 4, "batch_size": 128, "seed": 0, "device": "cpu"}
        return PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"optimizer_class": kind}, **options)

    def reward(model):
        return np.mean([episode["r"] for episode in model.learn(3072).ep_info_buffer][-20:])

    ours = agent(ASDM2)
    assert reward(ours) > reward(agent(torch.optim.AdamW))
    ours.save(tmp_path / "agent")
    resumed = PPO.load(tmp_path / "agent", device="cpu")
    for policy in (ours.policy, resumed.policy):
        policy.optimizer.zero_grad()
        sum(p.square().sum() for p in policy.parameters()).backward()
        policy.optimizer.step()
    assert torch.equal(weights(resumed.policy), weights(ours.policy))
