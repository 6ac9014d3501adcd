"""Sharded and data-parallel runs equal a run on one device. `test_devices.py` starts these."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from asdm2 import Config
from asdm2.jax import averaged, export_state, import_state, optimizer

from .problem import DIAGONAL, assert_close, batches, jit, loss, reference, start, stepper

pytestmark = pytest.mark.usefixtures("float64")

PAPER = Config.paper("b")
SPECS = {"b": P("model"), "w": P(None, "model")}


def run(step, params, state, data):
    for batch in data:
        # CPU devices share threads, and too many steps in flight can starve a collective.
        params, state = jax.block_until_ready(step(params, state, batch))
    return params, state


def sharded(kind):
    mesh = jax.make_mesh((2, 2), ("data", "model"), (kind, kind))
    params = jax.device_put(start(), {name: NamedSharding(mesh, SPECS[name]) for name in SPECS})
    return mesh, params, jax.device_put(batches(), NamedSharding(mesh, P("data")))


def assert_sharded_like(params, state):
    like = {x.shape: x.sharding for x in params.values()}
    leaves = jax.tree.leaves(state)
    assert any(x.shape == params["w"].shape for x in leaves)
    for x in leaves:
        assert len(x.sharding.device_set) == 4
        expected = like.get(x.shape, like[(4,)].update(spec=P()))
        assert x.sharding.is_equivalent_to(expected, x.ndim)


@pytest.mark.parametrize("config", [Config(), PAPER], ids=["default", "paper"])
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=["auto", "explicit"])
def test_sharded_parameters_and_batches_under_jit(kind, config):
    (mesh, params, data), tx = sharded(kind), optimizer(config)
    step = jit(stepper(tx), donate_argnums=1)
    state = tx.init(params)
    assert_sharded_like(params, state)
    with jax.set_mesh(mesh):
        assert_sharded_like(params, jit(tx.init)(params))
        params, state = run(step, params, state, data[:1])
        with jax.no_tracing():
            params, state = run(step, params, state, data[1:30])
        assert_sharded_like(params, state)
        state, _ = import_state(export_state(state, config), params)
        assert_sharded_like(params, state)
        params, state = run(step, params, state, data[30:])
        assert_close(averaged(params, state), reference(config)[1])


def test_the_state_starts_on_the_device_of_the_parameters():
    device = jax.devices()[2]
    state = optimizer().init(jax.device_put(start(), device))
    assert {x.device for x in jax.tree.leaves(state)} == {device}


def mean_loss(params, batch):
    return jax.lax.pmean(loss(params, batch), "data")


def data_parallel(tx, value, check_vma=True, average=True):
    def step(params, state, batch):
        grads = jax.grad(mean_loss)(params, batch)
        if not check_vma:
            grads = jax.lax.pmean(grads, "data")
        if not average:
            grads = jax.grad(loss)(jax.lax.pcast(params, "data", to="varying"), batch)
        updates, state = tx.update(grads, state, params, value_fn=partial(value, batch=batch))
        return optax.apply_updates(params, updates), state

    mesh = jax.make_mesh((4,), ("data",), (AxisType.Auto,))
    specs = {"in_specs": (P(), P(), P("data")), "out_specs": P()}
    step = jit(jax.shard_map(step, mesh=mesh, check_vma=check_vma, **specs))
    params = jax.device_put(start(), NamedSharding(mesh, P()))
    return run(step, params, tx.init(params), batches())


@pytest.mark.parametrize(
    ("config", "value", "axis_name", "check_vma"),
    [
        (Config(), mean_loss, None, True),
        (PAPER, loss, "data", True),
        (DIAGONAL, loss, "data", False),
        (PAPER, mean_loss, ("data",), False),
    ],
)
def test_data_parallelism_under_shard_map(config, value, axis_name, check_vma):
    result = data_parallel(optimizer(config, axis_name=axis_name), value, check_vma)
    assert_close(averaged(*result), reference(config)[1])


@pytest.mark.parametrize(
    ("message", "options"),
    [
        (r"Return jax.lax.pmean\(loss", {"value": loss}),
        (r"Pass optimizer\(axis_name", {"value": mean_loss, "check_vma": False}),
        (r"grads differ between devices", {"value": mean_loss, "average": False}),
    ],
)
def test_shard_map_refuses_what_would_let_devices_drift_apart(message, options):
    with pytest.raises(ValueError, match=message):
        data_parallel(optimizer(PAPER), **options)


def test_data_parallelism_under_pmap():
    tx = optax.chain(
        optax.stateless(lambda grads, _: jax.lax.pmean(grads, "data")),
        optimizer(DIAGONAL, axis_name="data"),
    )
    copies = jax.tree.map(lambda x: np.stack([x] * 4), (start(), tx.init(start())))
    data = jax.tree.map(lambda x: x.reshape(4, 2, -1), batches())
    result = run(jax.pmap(stepper(tx), "data"), *copies, data)
    last = jax.tree.map(lambda x: np.asarray(x)[3], result)
    assert_close(averaged(*last), reference(DIAGONAL)[1])


def test_shard_map_refuses_split_parameters():
    tx, params = optimizer(DIAGONAL), jnp.ones(4)

    def update(params):
        return tx.update(params, tx.init(params), params, value_fn=jnp.sum)[0]

    mesh = jax.make_mesh((4,), ("model",), (AxisType.Auto,))
    with pytest.raises(ValueError, match="params differ between devices"):
        jit(jax.shard_map(update, mesh=mesh, in_specs=P("model"), out_specs=P("model")))(params)
