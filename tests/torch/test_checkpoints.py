import copy
import io
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn

from asdm2.torch import ASDM2

from .plain import (
    assert_close,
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


def net(**options):
    model = mlp(nn.BatchNorm1d(8), nn.Dropout(0.1), **options)
    model.unused = nn.Parameter(torch.ones_like(model[0].bias))
    return model


def through_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, weights_only=True, **options)


@each_config
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_resuming_at_every_step_changes_no_bit(config, dtype, device):
    model, steps = net(device=device, dtype=dtype), enough_steps(config)
    resumed = copy.deepcopy(model)
    saved = snapshot(resumed, ASDM2(resumed, config))
    for count in range(steps):
        weights_, state = through_file(saved, map_location="cpu")
        resumed = net(device=device, dtype=dtype)
        optimizer = ASDM2(resumed)  # the checkpoint's configuration wins
        loads = [(resumed, weights_), (optimizer, state)]
        for target, source in loads[:: 1 if count % 2 else -1]:
            target.load_state_dict(source)
        saved = snapshot(resumed, train(resumed, optimizer, [count]))
    assert optimizer.config == config
    assert_identical(saved, snapshot(model, train(model, ASDM2(model, config), steps)))


@both_tuners
def test_a_frozen_run_that_takes_differences_resumes(config):
    model, other = net(), net()
    optimizer, resumed = train(model, ASDM2(model, config, exact_products=False), 12), ASDM2(other)
    optimizer.freeze()
    other.load_state_dict(model.state_dict())
    resumed.load_state_dict(through_file(optimizer.state_dict()))
    expected = snapshot(model, train(model, optimizer, range(12, 18)))
    assert_identical(snapshot(other, train(other, resumed, range(12, 18))), expected)
    assert not resumed.exact_products


def test_state_moves_between_devices_and_dtypes(device):
    model = mlp(device=device)
    start, optimizer = weights(model), train(model, ASDM2(model), 5)
    other = copy.deepcopy(model).to("cpu", torch.float32)
    resumed = ASDM2(other)
    resumed.load_state_dict(optimizer.state_dict())
    train(model, optimizer, range(5, 10))
    train(other, resumed, range(5, 10))
    assert_close(other, model, start, 0.01)


def test_a_state_dict_is_a_copy_and_loading_it_rewinds(device):
    model = net(device=device)
    optimizer = train(model, ASDM2(model), 3)
    saved = copy.deepcopy(model.state_dict()), optimizer.state_dict()
    expected = snapshot(model, train(model, optimizer, range(3, 6)))
    for _ in range(2):
        model.load_state_dict(saved[0])
        optimizer.load_state_dict(saved[1])
        assert_identical(snapshot(model, train(model, optimizer, range(3, 6))), expected)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copied_optimizer_goes_on_alike(clone, device):
    model = net(device=device)
    pair = model, train(model, ASDM2(model), 5)
    twin = clone(pair)
    for each in (pair, twin):
        train(*each, range(5, 10))
    assert_identical(snapshot(*twin), snapshot(*pair))


def spoiled(state_dict, name, value):
    state_dict["state"][1].pop(name)
    if value is not None:
        state_dict["state"][1][name] = value
    return state_dict


def trained(model):
    return train(model, ASDM2(model), 2).state_dict()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.optim.Adam(mlp().parameters()).state_dict(), "only the model's weights"),
        (lambda: trained(mlp(nn.Linear(8, 8))), r"groups of \[8\]"),
        (
            lambda: trained(nn.Sequential(nn.Linear(6, 3), nn.Linear(3, 3), nn.Linear(3, 2))),
            "shape",
        ),
        (lambda: spoiled(trained(mlp()), "average_point", None), "damaged"),
        (lambda: spoiled(trained(mlp()), "tuner_row", None), "damaged"),
        (lambda: spoiled(trained(mlp()), "mean_square", torch.ones(9)), "shape"),
        (lambda: spoiled(trained(mlp()), "tuner_row", torch.ones(2)), "shape"),
        (lambda: (lambda x: x["state"].pop(2) and x)(trained(mlp())), "damaged"),
        (lambda: spoiled(trained(mlp()), "mean_square", torch.full((8,), torch.nan)), "not finite"),
    ],
)
def test_state_that_does_not_fit_is_refused_and_nothing_changes(make, message):
    model = mlp()
    optimizer = train(model, ASDM2(model), 3)
    before = snapshot(model, optimizer)
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(make())
    assert_identical(snapshot(model, optimizer), before)


@both_tuners
def test_state_loaded_in_inference_mode_trains_on(config):
    model, other = net(), net()
    optimizer, resumed = train(model, ASDM2(model, config), 3), ASDM2(other)
    with torch.inference_mode():
        other.load_state_dict(model.state_dict())
        resumed.load_state_dict(through_file(optimizer.state_dict()))
    expected = snapshot(model, train(model, optimizer, range(3, 6)))
    assert_identical(snapshot(other, train(other, resumed, range(3, 6))), expected)


def test_state_dict_hooks_see_the_whole():
    model, seen = mlp(), []
    optimizer = train(model, ASDM2(model), 1)
    optimizer.register_state_dict_post_hook(lambda _, x: seen.append(len(x["state"])))
    optimizer.register_load_state_dict_pre_hook(lambda _, x: seen.append(len(x["state"])))
    optimizer.load_state_dict(optimizer.state_dict())
    assert seen == [6, 6]


def test_a_checkpoint_taken_at_the_average_goes_on_from_there():
    model, other = mlp(), mlp()
    optimizer, resumed = train(model, ASDM2(model), 40), ASDM2(other)
    with optimizer.averaged():
        saved, average = snapshot(model, optimizer), weights(model)
    other.load_state_dict(saved[0])
    resumed.load_state_dict(saved[1])
    with resumed.averaged():
        assert torch.equal(weights(other), average)
    assert torch.equal(weights(other), average)


def released(name):
    """A run that format 3's code saved after 300 steps. The file is never regenerated."""
    saved = torch.load(Path(__file__).with_name("format-3.pt"), weights_only=True)[name]
    width = len(saved["model"]["0.bias"])
    model = nn.Sequential(nn.Linear(6, width), nn.Tanh(), nn.Linear(width, 2)).double()
    optimizer = ASDM2(model)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    with optimizer.averaged():
        torch.testing.assert_close(dict(model.state_dict()), dict(saved["averaged"]))
    return saved, model, optimizer


@pytest.mark.parametrize("name", ["default", "iterate"])
def test_a_released_checkpoint_of_the_default_goes_on_without_a_jump(name):
    saved, model, optimizer = released(name)
    torch.testing.assert_close(dict(model.state_dict()), dict(saved["model"]))
    losses = [squared_error(model, *batch(0, 4096)).item()]
    for count in range(300, 600):
        train(model, optimizer, [count])
        losses.append(squared_error(model, *batch(0, 4096)).item())
    assert max(losses) < 1.5 * losses[0]
    assert losses[-1] < losses[0]


def test_a_released_checkpoint_of_a_preset_goes_on_as_before():
    saved, model, optimizer = released("n")
    train(model, optimizer, range(300, 310))
    torch.testing.assert_close(dict(model.state_dict()), dict(saved["later"]))
