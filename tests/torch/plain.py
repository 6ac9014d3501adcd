"""A plain run through the core, with none of the adapter's machinery, and what tests train."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from asdm2.torch import ASDM2
from asdm2core import Config, averaged, init, step

CONFIGS = {"default": Config(), "n": Config.paper("n"), "b": Config.paper("b")}
each_config = pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
each_preset = pytest.mark.parametrize("config", [CONFIGS["n"], CONFIGS["b"]], ids="nb")
both_tuners = pytest.mark.parametrize("config", [Config(), CONFIGS["n"]], ids=["default", "n"])


def is_preset(config):
    return config.tuner == "hypergradient"


def enough_steps(config):
    """Enough for the end of a preset's start-up, and for each kind of the default's steps."""
    return config.t0 + 3 if is_preset(config) else 24


def mlp(*middle, device="cpu", dtype=torch.float64):
    layers = [nn.Linear(6, 8), nn.Tanh(), *middle, nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2)]
    return nn.Sequential(*layers).to(device, dtype)


def batch(count, size=12):
    generator = torch.Generator().manual_seed(count)
    x = torch.randn(size, 6, generator=generator, dtype=torch.float64)
    return x, torch.stack([x[:, 0] * x[:, 1], x[:, 2].sin()], 1)


def squared_error(model, x, y):
    like = next(model.parameters())
    return (model(x.to(like.device, like.dtype)) - y.to(like.device)).square().mean()


def loss_on(model, count):
    return squared_error(model, *batch(count))


def with_backward(loss):
    loss.backward()
    return loss


class Plain:
    """Trains a copy of a model, with one leaf for each tensor and autograd's own derivatives."""

    def __init__(self, model, config, exact=True):
        self.model, self.config, self.exact = copy.deepcopy(model), config, exact
        self.params = [p for p in self.model.parameters() if p.requires_grad]
        self.theta = [p.detach().clone() for p in self.params]
        self.state = init(self.theta, config)

    def step(self, loss_of, transform=None, **options):
        """`transform` changes the list of gradients that the step goes along."""
        seed, losses = 1000 + self.state.calls, []
        before = {name: x.clone() for name, x in self.model.named_buffers()}

        def grad(theta, create_graph=False):
            self._load(theta, before)
            for param in self.params:
                param.grad = None
            torch.manual_seed(seed)
            losses.append(loss_of(self.model))
            if create_graph:
                return torch.autograd.grad(
                    losses[-1], self.params, create_graph=True, materialize_grads=True
                )
            losses[-1].backward()
            return [p.detach() * 0 if p.grad is None else p.grad.to_dense() for p in self.params]

        def hvp(theta, v):
            with sdpa_kernel(SDPBackend.MATH):
                slope = sum((g * x).sum() for g, x in zip(grad(theta, True), v, strict=True))
                product = torch.autograd.grad(slope, self.params, materialize_grads=True)
            return [x.detach() for x in product]

        g = grad(self.theta)
        after = {name: x.clone() for name, x in self.model.named_buffers()}
        self.theta, self.state, self.info = step(
            self.theta,
            self.state,
            self.config,
            grad=grad,
            hvp=hvp if self.exact else None,
            gradient=transform(g) if transform else g,
            **options,
        )
        held = averaged(self.theta, self.state) if is_preset(self.config) else self.theta
        self._load(held, after)
        return losses[0].detach()

    def train(self, steps, loss=loss_on, **options):
        for _ in range(steps):
            self.step(partial(loss, count=self.state.calls), **options)
        return self

    @torch.no_grad()
    def _load(self, theta, buffers):
        for param, value in zip(self.params, theta, strict=True):
            param.copy_(value)
        for name, buffer in self.model.named_buffers():
            buffer.copy_(buffers[name])


def train(model, optimizer, counts, loss=loss_on):
    """Take the steps that `Plain.train` takes, with the same random draws."""
    for count in range(counts) if isinstance(counts, int) else counts:
        torch.manual_seed(1000 + count)
        optimizer.step(partial(loss, model, count=count))
    return optimizer


def assert_follows_plain_run(model, config, loss=loss_on, exact=True, **options):
    steps = enough_steps(config)
    plain, start = Plain(model, config, exact).train(steps, loss), weights(model)
    optimizer = train(model, ASDM2(model, config, **options), steps, loss)
    assert_close(model, plain.model, start)
    return optimizer, plain


def weights(model):
    whole = [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]
    return torch.cat([p.detach().reshape(-1).double().cpu() for p in whole])


def assert_close(model, expected, start, tolerance=1e-6):
    """The error is measured against the distance travelled, which a short run keeps small."""
    error, moved = (weights(model) - weights(expected)).norm(), (weights(expected) - start).norm()
    assert moved > 0
    assert error <= tolerance * moved


def snapshot(model, optimizer):
    return copy.deepcopy((model.state_dict(), optimizer.state_dict()))


def assert_identical(got, expected):
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(got, expected, rtol=0, atol=0)
    elif isinstance(expected, dict):
        assert got.keys() == expected.keys()
        for key in expected:
            assert_identical(got[key], expected[key])
    elif isinstance(expected, list | tuple):
        for a, b in zip(got, expected, strict=True):
            assert_identical(a, b)
    else:
        assert got == expected
