"""Two processes, each with half of every batch, against one plain run on the whole."""

import copy
from contextlib import nullcontext
from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import distributed, nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from asdm2.torch import ASDM2
from asdm2.torch._shards import Shards
from asdm2core import Config

from .plain import (
    CONFIGS,
    Plain,
    assert_close,
    batch,
    enough_steps,
    mlp,
    train,
    weights,
    with_backward,
)
from .processes import WORLD, run_all


def net(*middle):
    """Seven rows split unevenly, and one row leaves a process with an empty shard."""
    return mlp(nn.Linear(8, 7), nn.Linear(7, 1), nn.Linear(1, 8), nn.Linear(8, 8), *middle)


def fsdp(model):
    mesh = init_device_mesh("cpu", (WORLD,))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def half(rank, model, count, spoil=1.0):
    x, y = (part.chunk(WORLD)[rank] for part in batch(count))
    return (model(x * spoil) - y).square().mean()


def follows_one_process(wrap, config, rank, folder):
    model, steps = net(), enough_steps(config)
    exact = wrap is not fsdp
    plain, start = Plain(model, config, exact).train(steps), weights(model)
    wrapped = wrap(model)
    optimizer = ASDM2(wrapped, config)
    for count in range(steps):
        train(wrapped, optimizer, [count], partial(half, rank))
        with torch.no_grad():  # FSDP2 keeps the weights that an evaluation has gathered
            evaluated = half(rank, wrapped, 0)
    torch.testing.assert_close(evaluated, half(rank, plain.model, 0), rtol=1e-5, atol=0)
    if wrap is fsdp:
        wrapped.reshard()
    assert optimizer.exact_products == exact or config == Config()
    assert_close(model, plain.model, start, 1e-5)


def accumulates_without_syncing(wrap, config, rank, folder):
    model, steps = net(), enough_steps(config)
    plain, start = Plain(model, config, wrap is not fsdp).train(steps), weights(model)
    wrapped = wrap(model)
    optimizer = ASDM2(wrapped, config)

    def quarter(x, y):
        return with_backward((wrapped(x) - y).square().mean() / 2).detach()

    for count in range(steps):
        for i in range(2):
            if wrap is fsdp:
                wrapped.set_requires_gradient_sync(i == 1)
            with nullcontext() if i == 1 or wrap is fsdp else wrapped.no_sync():
                parts = (part.chunk(4)[2 * rank + i] for part in batch(count))
                optimizer.accumulate(partial(quarter, *parts))
        optimizer.step()
    assert_close(model, plain.model, start, 1e-5)


def skips_together(wrap, config, rank, folder):
    wrapped = wrap(net())
    optimizer = train(wrapped, ASDM2(wrapped, config), 3, partial(half, rank))
    before = weights(wrapped)
    optimizer.step(partial(half, rank, wrapped, 3, torch.nan if rank else 1.0))
    assert optimizer.info.skipped and torch.equal(weights(wrapped), before)
    if wrap is fsdp:  # a NaN that reaches one shard alone

        def closure():
            half(rank, wrapped, 3).backward()
            wrapped[0].weight.grad.to_local().mul_(torch.nan if rank else 1.0)

        optimizer.step(closure)
        assert optimizer.info.skipped and torch.equal(weights(wrapped), before)
    train(wrapped, optimizer, [4], partial(half, rank))
    assert not optimizer.info.skipped
    assert_same_everywhere(torch.stack([x.double() for x in optimizer.info]))


def resumes(wrap, config, rank, folder):
    path, loss = folder / f"{wrap.__name__}-{config.tuner}", partial(half, rank)
    first = wrap(net())
    optimizer = train(first, ASDM2(first, config), 5, loss)
    dcp.save(dict(enumerate_state(first, optimizer)), checkpoint_id=path)
    whole_options = StateDictOptions(full_state_dict=True)
    whole = copy.deepcopy(get_state_dict(first, optimizer, options=whole_options))
    train(first, optimizer, range(5, 9), loss)

    for options in (None, whole_options):
        second = wrap(net())
        resumed = ASDM2(second, config)
        state = dict(enumerate_state(second, resumed))
        dcp.load(state, checkpoint_id=path)
        model_state, optimizer_state = whole if options else state.values()
        set_state_dict(
            second,
            resumed,
            model_state_dict=model_state,
            optim_state_dict=optimizer_state,
            options=options,
        )
        train(second, resumed, range(5, 9), loss)
        assert torch.equal(weights(second), weights(first))


def resumes_flattened_into_a_model_from_the_meta_device(wrap, config, rank, folder):
    options, loss = StateDictOptions(flatten_optimizer_state_dict=True), partial(half, rank)
    first, path = wrap(net()), folder / f"flat-{wrap.__name__}-{config.tuner}"
    optimizer = train(first, ASDM2(first, config), 3, loss)
    optimizer.zero_grad()  # saving must not take a step of its own
    dcp.save(dict(enumerate_state(first, optimizer, options)), checkpoint_id=path)
    train(first, optimizer, range(3, 5), loss)

    second = net().to("meta")
    second = (
        fsdp(second).to_empty(device="cpu") if wrap is fsdp else wrap(second.to_empty(device="cpu"))
    )
    resumed = ASDM2(second, config)
    state = dict(enumerate_state(second, resumed, options))
    dcp.load(state, checkpoint_id=path)
    set_state_dict(
        second,
        resumed,
        model_state_dict=state["model"],
        optim_state_dict=state["optimizer"],
        options=options,
    )
    train(second, resumed, range(3, 5), loss)
    assert torch.equal(weights(second), weights(first))


def enumerate_state(model, optimizer, options=None):
    return zip(
        ("model", "optimizer"), get_state_dict(model, optimizer, options=options), strict=True
    )


def assert_same_everywhere(tensor):
    gathered = [torch.empty_like(tensor) for _ in range(WORLD)]
    distributed.all_gather(gathered, tensor)
    assert torch.equal(*gathered)


def batch_norm_agrees_under_ddp(rank, folder):
    model = net(nn.BatchNorm1d(8))
    optimizer = ASDM2(model, Config.paper("n"))  # before the wrapper exists, as with a trainer
    train(DistributedDataParallel(model), optimizer, 20, partial(half, rank))
    assert_same_everywhere(torch.cat([model[6].running_mean, model[6].running_var]))
    assert model[6].num_batches_tracked == 20


def unused_parameters_under_ddp(rank, folder):
    model, config = net(), Config.paper("n")
    model.unused = nn.Parameter(torch.ones(3, dtype=torch.float64))
    plain, start = Plain(model, config).train(4), weights(model)
    wrapped = DistributedDataParallel(
        model, find_unused_parameters=True, gradient_as_bucket_view=True
    )
    assert train(wrapped, ASDM2(wrapped, config), 4, partial(half, rank)).exact_products
    assert_close(model, plain.model, start)


def compiled_under_fsdp(rank, folder):
    model, config = nn.Sequential(nn.Linear(6, 2)).double(), Config()
    plain, start = Plain(model, config).train(2), weights(model)
    optimizer = train(fsdp(model), ASDM2(model, config, compile=True), 2, partial(half, rank))
    assert optimizer._training.compiler.works
    assert_close(model, plain.model, start)


def a_plain_step_gathers_no_matrix_that_is_cut_between_blocks(rank, folder):
    model, config = mlp(nn.Linear(8, 8))[:-1], Config(block=2)

    def loss(model, count, rows=slice(None)):
        return model(batch(count)[0][rows]).square().mean()

    def spy(name):
        return mock.patch.object(Shards, name, autospec=True, side_effect=getattr(Shards, name))

    plain, start = Plain(model, config).train(44, loss), weights(model)
    mine = partial(loss, rows=slice(rank, None, WORLD))
    with spy("whole") as whole, spy("sum_across") as reduced:
        optimizer = train(fsdp(model), ASDM2(model, config), 42, mine)
        gathers = whole.call_count
        for count, numbers in (42, 1), (43, 8):  # a plain step, and one that tunes
            reduced.reset_mock()
            train(model, optimizer, [count], mine)
            sent = sum(call.args[1].numel() for call in reduced.call_args_list)
            assert sent == numbers * len(list(model.parameters()))
        assert whole.call_count == gathers > 0
    assert_close(model, plain.model, start)


def a_partly_sharded_model_is_refused(rank, folder):
    model = net()
    fully_shard(model[0], mesh=init_device_mesh("cpu", (WORLD,)))
    with pytest.raises(ValueError, match="fully_shard on the root"):
        train(model, ASDM2(model), 1)


CASES = {
    f"{case.__name__}-{name}-{config}": partial(case, wrap, CONFIGS[config])
    for case in (
        follows_one_process,
        accumulates_without_syncing,
        skips_together,
        resumes,
        resumes_flattened_into_a_model_from_the_meta_device,
    )
    for name, wrap in (("ddp", DistributedDataParallel), ("fsdp", fsdp))
    for config in ("default", "n")
} | {
    case.__name__: case
    for case in (
        batch_norm_agrees_under_ddp,
        unused_parameters_under_ddp,
        a_plain_step_gathers_no_matrix_that_is_cut_between_blocks,
        a_partly_sharded_model_is_refused,
    )
}


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    return run_all(CASES, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("name", CASES)
def test_on_two_processes(name, failures):
    if failures[name]:
        pytest.fail(failures[name], pytrace=False)


@pytest.mark.slow
def test_compiled_arithmetic_under_fsdp(tmp_path):
    assert run_all({"compiled": compiled_under_fsdp}, tmp_path) == {"compiled": ""}
