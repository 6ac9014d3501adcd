"""Export and import of the state."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import asdm2core
from asdm2 import Config
from asdm2.jax import averaged, export_state, import_state, optimizer

from .problem import assert_close, assert_equal, batches, jit, loss, reference, run, start, stepper


def test_a_chain_with_frozen_and_bfloat16_leaves_resumes_exactly():
    def chain(config):
        flags = {"b": True, "unused": False, "w": True}
        return optax.chain(optax.clip(1.0), optimizer(config, trainable=flags))

    config, data = Config(block=4), batches()
    params = start() | {"b": start()["b"].astype(jnp.bfloat16), "unused": jnp.ones(7)}
    step = jit(stepper(chain(config)), donate_argnums=1)
    params, state = run(step, params, chain(config).init(params), data[:25])
    exported = export_state(state, config)
    expected = run(step, params, state, data[25:])  # donates what was exported

    exported = pickle.loads(pickle.dumps(exported))
    state, stored = import_state(exported, params, chain(Config.paper("b")).init(params))
    assert stored == config
    with jax.no_tracing():
        assert_equal(run(step, params, state, data[25:]), expected)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("config", [Config(), Config.paper("n")], ids=["default", "paper"])
def test_a_run_moves_to_numpy_and_back(config):
    step, data = jit(stepper(optimizer(config))), batches()
    params, state = run(step, start(), optimizer(config).init(start()), data[:5])

    theta = [np.asarray(x) for x in params.values()]
    core, config = asdm2core.import_state(export_state(state, config), theta)
    for batch in data[5:8]:
        gradient = jax.grad(lambda leaves, b=batch: loss(dict(zip("bw", leaves, strict=True)), b))
        theta, core, _ = asdm2core.step(
            theta,
            core,
            config,
            grad=lambda x, f=gradient: jax.device_get(f(x)),
            hvp=lambda x, v, f=gradient: jax.device_get(jax.jvp(f, (x,), (v,))[1]),
        )

    params = dict(zip("bw", map(jnp.asarray, theta), strict=True))
    state, _ = import_state(asdm2core.export_state(core, config), params)
    assert_close(averaged(*run(step, params, state, data[8:])), reference(config)[1])


def test_a_checkpoint_of_other_parameters_is_refused():
    exported = export_state(optimizer().init(start()), Config())
    with pytest.raises(ValueError, match="saved for other parameters"):
        import_state(exported, start() | {"b": jnp.zeros(5)})


def test_exporting_with_another_config_than_the_runs_is_refused():
    state = optimizer(Config(clip_norm=1.0)).init(start())
    with pytest.raises(ValueError, match="Pass the Config that went to optimizer"):
        export_state(state, Config())
