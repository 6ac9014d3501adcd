import copy
import random
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from asdm2.torch import ASDM2
from asdm2core import Config, freeze

from .plain import (
    Plain,
    assert_close,
    assert_follows_plain_run,
    assert_identical,
    batch,
    both_tuners,
    each_config,
    each_preset,
    enough_steps,
    loss_on,
    mlp,
    snapshot,
    squared_error,
    train,
    weights,
    with_backward,
)


@each_config
def test_a_closure_that_returns_the_loss(config, device):
    optimizer, plain = assert_follows_plain_run(mlp(device=device), config)
    assert optimizer.exact_products
    for got, expected in zip(optimizer.info, plain.info, strict=True):
        torch.testing.assert_close(got, expected, rtol=1e-6, atol=0)


@both_tuners
@pytest.mark.parametrize(
    "returned", [lambda x: x, float, lambda x: None], ids=["loss", "float", "none"]
)
def test_a_closure_that_calls_backward(config, returned, device):
    model, steps = mlp(device=device), enough_steps(config)
    plain, start, optimizer = (
        Plain(model, config).train(steps),
        weights(model),
        ASDM2(model, config),
    )

    def closure(model, count):
        optimizer.zero_grad()
        return returned(with_backward(loss_on(model, count)).detach())

    train(model, optimizer, steps, closure)
    assert_close(model, plain.model, start)


@each_config
def test_differences_on_request(config):
    assert_follows_plain_run(mlp(), config, exact=False, exact_products=False)


def test_step_returns_the_loss_and_leaves_the_gradient_at_theta():
    model = mlp()
    plain, optimizer = Plain(model, Config()), ASDM2(model)
    assert optimizer.info is None
    for count in range(enough_steps(Config())):
        gradients = []
        expected = plain.step(partial(loss_on, count=count), lambda g: gradients.extend(g) or g)  # noqa: B023
        torch.testing.assert_close(optimizer.step(partial(loss_on, model, count)), expected)
        torch.testing.assert_close([p.grad for p in model.parameters()], gradients)


def thirds(count):
    return zip(*(x.chunk(3) for x in batch(count)), strict=True)


@each_config
def test_micro_batches_in_the_closure_equal_the_batch_with_one_graph_alive(config, device):
    model, steps = mlp(device=device), enough_steps(config)
    plain, start, alive = Plain(model, config).train(steps), weights(model), weakref.WeakSet()

    class Saved:
        def __init__(self, tensor):
            self.tensor = tensor.detach()
            alive.add(self)

    def closure(model, count):
        for x, y in thirds(count):
            with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
                earlier = weakref.WeakSet(alive)
                loss = squared_error(model, x, y) / 3
            assert len(alive) > 0 and len(earlier) == 0
            loss.backward()
            del loss

    train(model, ASDM2(model, config), steps, closure)
    assert_close(model, plain.model, start)


@both_tuners
def test_accumulate_then_clip_then_step(config, device):
    model, steps = mlp(nn.Dropout(0.2), device=device), enough_steps(config)

    def clipped(gradients):
        norm = torch.cat([g.reshape(-1) for g in gradients]).norm()
        assert norm > 0.01
        return [g * 0.01 / (norm + 1e-6) for g in gradients]

    def whole(model, count):
        return sum(squared_error(model, x, y) / 3 for x, y in thirds(count))

    plain, start = Plain(model, config).train(steps, whole, transform=clipped), weights(model)
    optimizer = ASDM2(model, config)
    for count in range(steps):
        torch.manual_seed(1000 + count)
        held = weights(model)
        for part in thirds(count):
            optimizer.accumulate(partial(lambda x, y: squared_error(model, x, y) / 3, *part))
            assert torch.equal(weights(model), held)
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        optimizer.step()
    assert_close(model, plain.model, start)


def test_zero_grad_drops_the_micro_batches_so_far():
    model = mlp()
    plain, start, optimizer = Plain(model, Config()).train(3), weights(model), ASDM2(model)
    for count in range(3):
        optimizer.accumulate(partial(loss_on, model, 99))
        optimizer.zero_grad()
        optimizer.accumulate(partial(loss_on, model, count))
        optimizer.step()
    assert_close(model, plain.model, start)


@both_tuners
def test_only_a_preset_calls_the_closure_again_and_repeats_are_flagged(config):
    model, calls = mlp(), []
    optimizer = ASDM2(model, config)
    for _ in range(enough_steps(config)):
        calls.clear()
        optimizer.step(lambda: calls.append(optimizer.repeating) or loss_on(model, 0))
        assert calls == [False] + [True] * (len(calls) - 1)
        assert (len(calls) > 1) == (config != Config())
    assert not optimizer.repeating


@both_tuners
def test_freeze_leaves_one_call_a_step(config):
    model, calls = mlp(), []
    with pytest.raises(ValueError, match="Take some steps"):
        ASDM2(model).freeze()
    steps = enough_steps(config)
    plain, start = Plain(model, config).train(steps), weights(model)
    optimizer = train(model, ASDM2(model, config), steps)
    optimizer.freeze()
    plain.state = freeze(plain.state)
    later = range(steps, steps + 20)
    train(model, optimizer, later, lambda m, count: calls.append(1) or loss_on(m, count))
    assert len(calls) == 20
    assert_close(model, plain.train(20).model, start)


@each_preset
def test_every_call_of_a_step_gets_the_same_draws_and_they_advance_once(config, device):
    def draw():
        return (
            torch.rand(()).item(),
            torch.rand((), device=device).item(),
            random.random(),
            np.random.rand(),
        )

    def seed():
        torch.manual_seed(1), random.seed(1), np.random.seed(1)

    model, seen = mlp(device=device), []
    optimizer = ASDM2(model, config)
    seed()
    for count in range(3):
        seen.append([])
        optimizer.step(lambda: seen[-1].append(draw()) or loss_on(model, count))  # noqa: B023
    seed()
    for draws in seen:
        assert len(draws) > 1 and set(draws) == {draw()}


@both_tuners
def test_parameters_outside_the_optimizer_get_the_batch_once(config):
    model, head = mlp(), nn.Linear(2, 2).double()
    optimizer = ASDM2(model, config)
    both = nn.Sequential(model, head)
    (expected,) = torch.autograd.grad(loss_on(both, 0), head.weight)
    optimizer.step(partial(loss_on, both, 0))
    torch.testing.assert_close(head.weight.grad, expected)


def test_the_plain_loop_takes_the_same_steps_as_a_closure(device):
    model = mlp(nn.BatchNorm1d(8), device=device)
    twin, optimizer = copy.deepcopy(model), ASDM2(model.parameters())
    assert optimizer.step() is None
    for count in range(enough_steps(Config())):
        loss_on(model, count).backward()
        optimizer.step()
        optimizer.zero_grad()
    expected = snapshot(twin, train(twin, ASDM2(twin), enough_steps(Config())))
    assert_identical(snapshot(model, optimizer), expected)


@pytest.mark.parametrize("rest", ["in the closure", "before it"])
def test_gradients_that_are_newer_than_the_last_step_count(rest):
    model = mlp()
    plain, start, optimizer = Plain(model, Config()).train(6), weights(model), ASDM2(model)
    for count in range(0, 6, 2):
        optimizer.zero_grad()
        (loss_on(model, count) / 4).backward()
        if rest == "before it":
            (0.75 * loss_on(model, count)).backward()
        optimizer.step(lambda n=count: None if rest == "before it" else 0.75 * loss_on(model, n))
        optimizer.step(partial(loss_on, model, count + 1))  # those of the last step do not
    assert_close(model, plain.model, start)


@pytest.mark.parametrize("closure", [False, True])
def test_the_default_keeps_what_a_forward_pass_writes_to_the_weights(closure):
    table = nn.Embedding(4, 8, max_norm=1.0)
    table.weight.data *= 10
    optimizer = ASDM2(table)

    def loss():
        return with_backward(table(torch.arange(4)).sum())

    if not closure:
        loss()
    optimizer.step(loss if closure else None)
    assert table.weight.norm(dim=1).max() < 1.1


def test_a_preset_refuses_real_gradients_without_a_closure_but_zeros_do_nothing(device):
    model = mlp(device=device)
    optimizer = train(model, ASDM2(model, Config.paper("n")), 2)
    before = snapshot(model, optimizer)
    with pytest.raises(TypeError, match=r"optimizer\.step\(lambda"):
        optimizer.step()
    with pytest.raises(TypeError, match="pass a closure"):
        optimizer.step(loss_on(model, 0))
    for set_to_none in (False, True):
        optimizer.zero_grad(set_to_none)
        assert optimizer.step() is None
    assert_identical(snapshot(model, optimizer), before)


@each_preset
@pytest.mark.parametrize("first", [1.0, 0.0, float("nan")])
def test_a_closure_that_changes_batch_is_refused(config, first, device):
    model, counts = mlp(device=device), iter(range(99))
    optimizer, before = ASDM2(model, config), weights(model)
    with pytest.raises(ValueError, match="outside the closure"):
        # A first step that cannot tell must not be taken for a pass.
        for scale in (first, 1.0):
            optimizer.step(lambda: scale * loss_on(model, next(counts)))  # noqa: B023
    assert torch.equal(weights(model), before)


def test_a_generator_of_ones_own_is_refused_once_it_matters():
    model, generator, steps = mlp(), torch.Generator(), []
    optimizer = ASDM2(model, Config.paper("n"))
    with pytest.raises(ValueError, match="a generator of your own"):
        while len(steps) < 8:  # its noise starts after the first step
            optimizer.step(
                lambda: loss_on(model, 0) * (1 + len(steps) * torch.rand((), generator=generator))
            )
            steps.append(1)
    assert len(steps) == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (torch.Tensor.detach, "no graph"),
        (lambda x: x.expand(3), r"shape \(3,\)"),
        (lambda x: None, "NoneType"),
    ],
)
def test_a_closure_that_gives_no_gradient_is_refused(spoil, message):
    model = mlp()
    with pytest.raises(TypeError, match=message):
        ASDM2(model).step(lambda: spoil(loss_on(model, 0)))


def test_the_optimizer_refuses_to_be_driven_from_inside_its_closure():
    model = mlp()
    optimizer = train(model, ASDM2(model), 3)
    before = snapshot(model, optimizer)
    with pytest.raises(RuntimeError, match="from inside it"):
        optimizer.step(lambda: optimizer.accumulate(partial(loss_on, model, 0)))
    assert_identical(snapshot(model, optimizer), before)
