import copy

import pytest
import torch
from torch import nn
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

from asdm2.torch import ASDM2
from asdm2core import Config

from .plain import (
    Plain,
    assert_close,
    assert_identical,
    batch,
    both_tuners,
    enough_steps,
    loss_on,
    mlp,
    squared_error,
    train,
    weights,
    with_backward,
)


class Through(nn.Module):
    """`function(inner, x)` as a layer."""

    def __init__(self, function, inner=None):
        super().__init__()
        self.function, self.inner = function, inner

    def forward(self, x):
        return self.function(self.inner, x)


def as_sequence(layer, x):
    output = layer(x.view(3, 4, 8))
    return (output[0] if isinstance(output, tuple) else output).reshape(12, 8)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad


class SilentCube(Cube):
    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0].detach() ** 2 * grad


class Odd(nn.Module):
    """Frozen, unused, tied, scalar, empty and channels-last parameters."""

    def __init__(self):
        super().__init__()
        self.frozen, self.unused = nn.Linear(8, 8).requires_grad_(False), nn.Linear(8, 8)
        self.first, self.tied = nn.Linear(8, 8), nn.Linear(8, 8)
        self.tied.weight = self.first.weight
        self.scalar, self.empty = nn.Parameter(torch.tensor(0.7)), nn.Parameter(torch.ones(0, 3))
        self.convolution = nn.Conv2d(2, 2, 3, padding=1).to(memory_format=torch.channels_last)

    def forward(self, x):
        x = self.tied(self.first(self.frozen(x)).tanh()) * self.scalar + self.empty.sum()
        return self.convolution(x.view(-1, 2, 2, 2)).flatten(1)


def halve_gradient(_, x):
    x = x * 1
    x.register_hook(lambda grad: grad / 2)
    return x


def dense():
    return nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2), nn.Tanh())


def embed(table, x):
    return x * table(torch.arange(12, device=x.device) % 5)


EXACT = {
    "attention": lambda: Through(
        as_sequence, nn.TransformerEncoderLayer(8, 2, 8, 0.0, "gelu", batch_first=True)
    ),
    "dropout": lambda: nn.Dropout(0.3),
    "batch norm": lambda: nn.BatchNorm1d(8),
    "checkpointing": lambda: Through(lambda f, x: checkpoint(f, x, use_reentrant=False), dense()),
    "odd parameters": Odd,
    "detached for a metric": lambda: Through(lambda _, x: (x.detach().square().mean(0), x)[1]),
}
NOT_EXACT = {
    "reentrant": lambda: Through(lambda f, x: checkpoint(f, x, use_reentrant=True), dense()),
    "once differentiable": lambda: Through(lambda _, x: Cube.apply(x)),
    "custom backward off the graph": lambda: Through(lambda _, x: SilentCube.apply(x)),
    "no second derivative": nn.Hardsigmoid,
    "stop gradient": lambda: Through(lambda _, x: x * x.detach()),
    "stop gradient through data": lambda: Through(lambda _, x: x / (1 + x.data.abs().mean())),
    "gradient hook": lambda: Through(halve_gradient),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)),
}
EITHER = {
    "lstm": lambda: Through(as_sequence, nn.LSTM(8, 8, batch_first=True)),
    "sparse embedding": lambda: Through(embed, nn.Embedding(9, 8, sparse=True)),
}
LAYERS = EXACT | NOT_EXACT | EITHER


@both_tuners
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.filterwarnings("ignore:RNN module weights are not part")  # of the copied reference
def test_layer(name, config, device):
    model, steps = mlp(LAYERS[name](), device=device), enough_steps(config)
    original, optimizer = copy.deepcopy(model), train(model, ASDM2(model, config), steps)
    if config.tuner == "hypergradient" and name not in EITHER:
        assert optimizer.exact_products == (name in EXACT)
    if name == "sparse embedding":
        original[2].inner.sparse = False
    plain = Plain(original, config, optimizer.exact_products).train(steps)
    assert_close(model, plain.model, weights(original), 1e-5)
    for (buffer, got), expected in zip(model.named_buffers(), plain.model.buffers(), strict=True):
        if "running" not in buffer:
            torch.testing.assert_close(got, expected)


@both_tuners
def test_a_compiled_model(config, device):
    model, steps = mlp(device=device), enough_steps(config)
    plain, start = Plain(model, config).train(steps), weights(model)
    compiled = torch.compile(model, backend="aot_eager")
    assert train(compiled, ASDM2(compiled, config), steps).exact_products
    assert_close(model, plain.model, start)


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # from the base class's own wrapper
def test_a_compiled_training_step():
    model, steps = mlp(), enough_steps(Config())
    plain, start, optimizer = Plain(model, Config()).train(steps), weights(model), ASDM2(model)

    @torch.compile(backend="eager")
    def training_step(x, y):
        return optimizer.step(lambda: squared_error(model, x, y))

    for count in range(steps):
        training_step(*batch(count))
    assert_close(model, plain.model, start)


@pytest.mark.parametrize("through_data", [False, True])
def test_a_closure_that_edits_the_gradients_gets_differences(through_data):
    def closure(model, count):
        loss = with_backward(loss_on(model, count))
        for param in model.parameters():
            (param.grad.data if through_data else param.grad).add_(param.detach(), alpha=0.1)
        return loss

    model = mlp()
    assert not train(model, ASDM2(model, Config.paper("n")), 3, closure).exact_products


def test_groups_with_nothing_in_them(device):
    model, empty = mlp(device=device), nn.Parameter(torch.ones(0, 3, device=device))
    plain, start = Plain(model, Config()).train(3), weights(model)
    train(model, ASDM2([{"params": x} for x in ([], [empty], model.parameters())]), 3)
    assert_close(model, plain.model, start)


def test_weight_decay_spares_a_parameter_until_the_loss_reaches_it(device):
    model = nn.ModuleList([mlp(device=device), mlp(device=device)])
    optimizer, late = ASDM2(model, Config(weight_decay=0.5)), weights(model[1])
    train(model[0], optimizer, 5)
    assert torch.equal(weights(model[1]), late)
    train(model[1], optimizer, range(5, 10), lambda m, count: 0 * loss_on(m, count))
    assert weights(model[1]).norm() < late.norm()


@pytest.mark.parametrize("how", ["unfrozen", "added"])
def test_a_layer_that_joins_the_default_starts_gently_and_the_rest_go_on(how, device):
    model = mlp(device=device)
    model[0].requires_grad_(how == "added")
    optimizer = train(model, ASDM2((model if how == "unfrozen" else model[1:]).parameters()), 30)
    model[0].requires_grad_(True)
    if how == "added":
        optimizer.add_param_group({"params": model[0].parameters()})
    before = weights(model[0]), weights(model[2])
    train(model, optimizer, [30])
    new, old = ((weights(model[i]) - x).abs().mean() for i, x in zip((0, 2), before, strict=True))
    assert 0 < 5 * new < old


@pytest.mark.parametrize("how", ["unfrozen", "added"])
def test_a_layer_that_joins_a_preset_in_mid_run(how, device):
    """It is as if the layer had been there all along, with a gradient of zero."""
    config = Config.paper("n")
    model, steps = mlp(device=device), enough_steps(config)
    plain, start = Plain(model, config, exact=False), weights(model)

    def without_first(model, count):
        x, y = (x.to(device) for x in batch(count))
        first = {name: p.detach() for name, p in model[0].named_parameters()}
        return squared_error(model[1:], torch.func.functional_call(model[0], first, x), y)

    if how == "unfrozen":
        model[0].requires_grad_(False)
    params = (model if how == "unfrozen" else model[1:]).parameters()
    optimizer = train(model, ASDM2(params, config, exact_products=False), steps)
    if how == "unfrozen":
        model[0].requires_grad_(True)
    else:
        optimizer.add_param_group({"params": model[0].parameters()})
    train(model, optimizer, range(steps, steps + 5))
    assert_close(model, plain.train(steps, without_first).train(5).model, start)


def test_a_layer_frozen_in_mid_run_stays_still_and_keeps_its_state():
    model = mlp()
    optimizer = train(model, ASDM2(model), 5)
    state, first, rest = optimizer.state_dict()["state"][0], weights(model[0]), weights(model[2])
    model[0].requires_grad_(False)
    train(model, optimizer, range(5, 10))
    assert torch.equal(weights(model[0]), first) and not torch.equal(weights(model[2]), rest)
    assert_identical(optimizer.state_dict()["state"][0], state)
    model[0].requires_grad_(True)
    train(model, optimizer, [10])
    assert not torch.equal(weights(model[0]), first)


def test_a_model_moved_and_cast_in_mid_run(device):
    model = mlp(dtype=torch.float32)
    plain, start = Plain(copy.deepcopy(model).double(), Config()).train(6), weights(model)
    optimizer = train(model, ASDM2(model), 3)
    train(model.to(device, torch.float64), optimizer, range(3, 6))
    assert_close(model, plain.model, start, 0.02)
    assert optimizer.info.rate.device.type == device.type


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Linear(6, 2).requires_grad_(False), "nothing to train"),
        (lambda: nn.Linear(6, 2, device="meta"), "materialize"),
        (lambda: nn.LazyLinear(2), "Run one batch"),
    ],
)
def test_parameters_that_cannot_be_trained_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ASDM2(make()).step(lambda: pytest.fail("the closure must not run"))
