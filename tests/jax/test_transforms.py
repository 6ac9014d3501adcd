"""Under each of JAX's transformations, the adapter takes the steps that the core takes on NumPy."""

import jax
import jax.extend
import jax.numpy as jnp
import pytest

from asdm2 import Config
from asdm2.jax import averaged, info, optimizer

from .problem import (
    DIAGONAL,
    assert_close,
    batches,
    jit,
    loss,
    reference,
    run,
    stacked,
    start,
    stepper,
    train,
)

pytestmark = pytest.mark.usefixtures("float64")

CONFIGS = {"default": Config(), "paper-n": Config.paper("n"), "paper-b": Config.paper("b")}


def outcome(params, state):
    return params, averaged(params, state), info(state)


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_jit_compiles_once_and_reuses_every_buffer(config):
    tx, params = optimizer(config), start()
    state, step = tx.init(params), jit(stepper(tx), donate_argnums=(0, 1), keep_unused=True)
    donated = jax.tree.leaves((params, state))
    with jax.numpy_dtype_promotion("strict"):
        params, state = step(params, state, batches()[0])
        with jax.no_tracing(), jax.transfer_guard_device_to_host("disallow"):
            params, state = run(step, params, state, batches()[1:])
    assert step._cache_size() == 1
    assert all(leaf.is_deleted() for leaf in donated)
    assert_close(outcome(params, state), reference(config))


def test_eager_steps_need_no_jit():
    tx = optimizer()
    params, state = run(stepper(tx), start(), tx.init(start()), batches())
    assert_close(outcome(params, state), reference(Config()))


def test_vmap_over_scanned_runs_with_gradients_alone():
    tx = optimizer()

    def step(carry, batch):
        params, state = carry
        updates, state = tx.update(jax.grad(loss)(params, batch), state, params)
        return (jax.tree.map(jnp.add, params, updates), state), info(state).measured

    def whole_run(params, state):
        carry, measured = jax.lax.scan(step, (params, state), stacked(batches()))
        return outcome(*carry), measured

    starts = stacked([start(0), start(1)])
    outcomes, measured = jit(jax.vmap(whole_run))(starts, jax.vmap(tx.init)(starts))
    assert_close(outcomes, stacked([reference(Config(), seed=seed) for seed in (0, 1)]))
    assert measured[:, :40].all() and not measured[:, 40].any()


def test_vmap_keeps_the_schedule_of_each_run():
    tx, data = optimizer(DIAGONAL), batches()
    step = jit(stepper(tx))
    runs = [run(step, start(), tx.init(start()), data[:count]) for count in (0, 21)]
    together = run(jit(jax.vmap(stepper(tx), (0, 0, None))), *stacked(runs), data)
    assert_close(together, stacked([run(step, *alone, data) for alone in runs]))


@jax.custom_vjp
def tanh(x):
    return jnp.tanh(x)


tanh.defvjp(lambda x: (tanh(x), x), lambda x, g: (g * (1 - tanh(x) ** 2),))


@jax.custom_vjp
def opaque_tanh(x):
    return jnp.tanh(x)


def opaque_backward(x, g):
    """A loop of unknown length has no reverse mode, like a hand-written kernel."""
    counter = jnp.zeros((), jnp.int32)
    _, g = jax.lax.while_loop(
        lambda c: c[0] < 1, lambda c: (c[0] + 1, c[1] * (1 - jnp.tanh(x) ** 2)), (counter, g)
    )
    return (g,)


opaque_tanh.defvjp(lambda x: (jnp.tanh(x), x), opaque_backward)


def loss_through(activation):
    def custom(params, batch):
        return jnp.mean((activation(batch[0] @ params["w"]) + params["b"] - batch[1]) ** 2)

    return custom


def test_custom_vjp_gets_exact_products():
    config = CONFIGS["paper-b"]
    assert_close(outcome(*train(optimizer(config), loss_through(tanh))), reference(config))


def test_a_loss_with_no_second_derivative_gets_differences():
    config = CONFIGS["paper-b"]
    with pytest.warns(UserWarning, match="cannot differentiate value_fn twice"):
        result = train(optimizer(config), loss_through(opaque_tanh))
    assert_close(outcome(*result), reference(config, exact=False))


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from equations(inner)


@pytest.mark.parametrize(
    "config", [Config(), Config(tuner="hypergradient")], ids=["default", "paper"]
)
def test_the_normalizer_is_exact_and_the_loss_keeps_its_own_precision(config):
    def marked(params, batch):
        with jax.named_scope("model"):
            return jnp.sum(jnp.tanh(batch[0] @ params["w"]))

    tx = optimizer(config)
    with jax.default_matmul_precision("bfloat16"), jax.numpy_rank_promotion("raise"):
        jaxpr = jax.make_jaxpr(stepper(tx, marked))(start(), tx.init(start()), batches()[0])
    found = {
        ("model" in str(equation.source_info.name_stack), equation.params["precision"][0])
        for equation in equations(jaxpr.jaxpr)
        if equation.primitive is jax.lax.dot_general_p
    }
    assert found == {(True, jax.lax.Precision.DEFAULT), (False, jax.lax.Precision.HIGHEST)}
