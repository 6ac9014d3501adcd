import copy
import itertools
from functools import partial

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim.swa_utils import update_bn

from asdm2.torch import ASDM2
from asdm2.torch._buffers import Buffers
from asdm2core import Config, averaged

from .plain import (
    Plain,
    assert_close,
    assert_identical,
    batch,
    both_tuners,
    each_config,
    each_preset,
    enough_steps,
    is_preset,
    loss_on,
    mlp,
    snapshot,
    squared_error,
    train,
    weights,
)


class Counter(nn.Module):
    """It replaces its buffer, where BatchNorm overwrites its own."""

    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("broadcast", torch.ones(1).expand(8), persistent=False)

    def forward(self, x):
        self.count = self.count + 1
        return x * self.broadcast


def stateful(device="cpu"):
    return mlp(nn.BatchNorm1d(8), Counter(), device=device)


@both_tuners
@pytest.mark.parametrize("given", ["module", "parameters"])
def test_buffers_advance_once_a_step(config, given, device):
    model = stateful(device)
    train(model, ASDM2(model if given == "module" else model.parameters(), config), 5)
    assert model[2].num_batches_tracked == model[3].count == 5


def test_a_presets_batch_norm_statistics_fit_the_averaged_weights(device):
    config, checks = Config.paper("n"), (30, 100, 150)
    images, labels = (torch.tensor(x, device=device) for x in load_digits(return_X_y=True))
    images = images.float().view(-1, 1, 8, 8) / 16
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)),
    ).to(device)
    optimizer = ASDM2(model, config, compile=False)

    def loss(model, rows=slice(None)):
        return cross_entropy(model(images[rows]), labels[rows])

    for count in range(1, checks[-1] + 1):
        optimizer.step(partial(loss, model, torch.randint(len(labels), (32,))))
        if count in checks:
            as_left, refreshed = copy.deepcopy(model), copy.deepcopy(model)
            update_bn([images], refreshed)
            assert loss(as_left.eval()) <= 1.1 * loss(refreshed.eval())
    assert loss(as_left) < 1.5


@pytest.mark.parametrize("still", [nn.Module.eval, lambda x: setattr(x, "momentum", 0.0)])
def test_batch_norm_that_is_held_still_keeps_its_statistics(still, device):
    model = mlp(nn.BatchNorm1d(8), nn.BatchNorm1d(8, momentum=None), device=device)
    still(model[2])
    train(model, ASDM2(model, Config.paper("n")), 5)
    assert not model[2].running_mean.any() and (model[2].running_var == 1).all()
    assert model[3].running_mean.isfinite().all() and (model[3].running_var != 1).all()


@both_tuners
def test_the_default_and_average_false_leave_theta_and_its_statistics(config, device):
    model, steps = stateful(device), enough_steps(config)
    plain = Plain(model, config).train(steps)
    optimizer = train(model, ASDM2(model, config, average=not is_preset(config)), steps // 2)
    with optimizer.averaged():
        pass
    train(model, optimizer, range(steps // 2, steps))
    close = partial(torch.testing.assert_close, rtol=1e-5, atol=1e-7)
    close(list(model.parameters()), plain.theta)
    close(list(model.buffers()), list(plain.model.buffers()))
    with optimizer.averaged():
        close(list(model.parameters()), averaged(plain.theta, plain.state))
    close(list(model.parameters()), plain.theta)


@each_preset
@pytest.mark.parametrize("average", [True, False])
def test_an_edit_between_steps_moves_theta_with_it(config, average, device):
    model, steps = mlp(device=device), enough_steps(config)
    plain, start = Plain(model, config).train(steps), weights(model)
    optimizer = train(model, ASDM2(model, config, average=average), steps)
    for _ in range(3):
        model[0].weight.data[:2] += 0.25  # through .data, which no version counter sees
        plain.theta[0][:2] += 0.25
        train(model, optimizer, [plain.state.calls])
        plain.train(1)
    optimizer.average = True
    assert_close(model, plain.model, start)


def test_training_goes_on_from_earlier_weights_that_are_loaded(device):
    model = mlp(device=device)
    optimizer, earlier = train(model, ASDM2(model), 5), copy.deepcopy(model)
    train(model, optimizer, range(5, 200))
    travelled = (weights(model) - weights(earlier)).norm()
    model.load_state_dict(earlier.state_dict())
    train(model, optimizer, [200])
    assert (weights(model) - weights(earlier)).norm() < 0.1 * travelled


def test_good_weights_loaded_over_ruined_ones_train_on():
    model = mlp()
    optimizer, good = train(model, ASDM2(model), 3), copy.deepcopy(model.state_dict())
    model[0].weight.data.fill_(float("nan"))
    assert train(model, optimizer, [3]).info.skipped
    model.load_state_dict(good)
    assert not train(model, optimizer, [4]).info.skipped
    assert weights(model).isfinite().all()


@each_config
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_an_error_in_any_call_of_the_closure_changes_nothing(config, error, device):
    model, steps = stateful(device), enough_steps(config)
    undisturbed, optimizer, raised = copy.deepcopy(model), ASDM2(model, config), []

    def failing(calls, fatal, count):
        loss = loss_on(model, count)
        if next(calls) == fatal:
            raise error
        return loss

    for count in range(steps):
        before = snapshot(model, optimizer)
        for fatal in itertools.count():
            try:
                optimizer.step(partial(failing, itertools.count(), fatal, count))
                break
            except error:
                raised.append(fatal)
                if count:
                    assert_identical(snapshot(model, optimizer), before)
                assert_identical(model.state_dict(), before[0])
    assert (max(raised) >= 1) == is_preset(config)
    expected = snapshot(undisturbed, train(undisturbed, ASDM2(undisturbed, config), steps))
    assert_identical(snapshot(model, optimizer), expected)


def test_an_error_in_a_later_micro_batch_undoes_the_earlier_ones():
    model = stateful()
    optimizer = train(model, ASDM2(model), 3)
    before = snapshot(model, optimizer)
    optimizer.accumulate(partial(loss_on, model, 3))
    with pytest.raises(ZeroDivisionError):
        optimizer.accumulate(lambda: 1 / 0)
    optimizer.step()
    assert_identical(snapshot(model, optimizer), before)


@both_tuners
def test_a_batch_with_nan_leaves_weights_and_buffers_alone(config, device):
    model, steps = stateful(device), enough_steps(config)
    optimizer = ASDM2(model, config)
    x, y = batch(0)
    for count in range(steps):
        assert not train(model, optimizer, [count]).info.skipped
        if count % 3:
            before = copy.deepcopy(model.state_dict())
            optimizer.step(lambda: squared_error(model, x * float("nan"), y))
            assert optimizer.info.skipped
            assert_identical(model.state_dict(), before)


@pytest.mark.parametrize("skipped", [False, True])
def test_buffers_are_restored_on_the_device_without_asking_it(skipped, device):
    model = stateful(device)
    before, copies = copy.deepcopy(model.state_dict()), Buffers()
    copies.add(model.modules())
    copies = copies.snapshot(audit=False)
    loss_on(model, 0)
    after = copy.deepcopy(model.state_dict())
    copies.blend(torch.tensor(skipped, device=device))
    assert_identical(model.state_dict(), before if skipped else after)


class Queue(nn.Module):
    """It overwrites one matrix, and only reads another."""

    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(2, 2))
        self.register_buffer("mask", torch.ones(64, 8))

    def forward(self, x):
        self.seen.data += 1
        return x * self.mask[0]


def test_a_preset_stops_copying_the_buffers_that_stay_as_they_are():
    model = mlp(Queue())
    optimizer = train(model, ASDM2(model, Config.paper("n")), 4)
    writes = model[2].mask._version
    train(model, optimizer, range(4, 7))
    assert model[2].mask._version == writes and (model[2].seen == 7).all()


def test_a_preset_finds_the_buffers_of_a_compiled_function():
    model = stateful()
    loss = torch.compile(lambda x, y: squared_error(model, x, y), backend="eager")
    train(
        model, ASDM2(model.parameters(), Config.paper("n")), 2, lambda _, count: loss(*batch(count))
    )
    assert model[2].num_batches_tracked == 2


def test_parameters_keep_their_own_storage():
    model = mlp()
    places = [p.data_ptr() for p in model.parameters()]
    train(model, ASDM2(model), 3)
    assert places == [p.untyped_storage().data_ptr() for p in model.parameters()]
