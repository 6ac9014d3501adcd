"""Chains, masks, schedules and accumulation."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import optax
import pytest

from asdm2 import Config
from asdm2.jax import accumulated, averaged, freeze, info, optimizer

from .problem import (
    DIAGONAL,
    assert_close,
    assert_equal,
    batches,
    jit,
    loss,
    reference,
    run,
    start,
    stepper,
    train,
)

pytestmark = pytest.mark.usefixtures("float64")


def assert_follows(result, expected):
    assert_close((result[0], averaged(*result), info(result[1])), expected)


@pytest.mark.parametrize("raw", [False, True], ids=["evaluated", "given"])
@pytest.mark.parametrize("config", [DIAGONAL, Config.paper("b")], ids=["default", "paper"])
def test_behind_a_clip_measurements_use_the_raw_gradient(config, raw):
    tx = optax.chain(optax.clip(0.02), optimizer(config, exact_products=False))
    result = train(tx, extra=lambda params, grads: {"grad": grads} if raw else {})
    assert_follows(result, reference(config, clip=0.02, exact=False))


def test_frozen_leaves_stay_put_and_have_no_state():
    config = replace(DIAGONAL, weight_decay=0.1)
    params, state = train(optimizer(config, trainable={"b": True, "w": False}))
    assert_follows((params, state), reference(config, names="b"))
    assert_equal(params["w"], start()["w"])
    assert params["w"].shape not in [leaf.shape for leaf in jax.tree.leaves(state)]


def test_trainable_may_be_a_function_and_cover_a_subtree():
    params = {"body": start(), "head": start(1), "count": jnp.arange(3)}
    by_name = optimizer(trainable=lambda tree: {name: name == "head" for name in tree})
    flags = {"body": {"b": False, "w": False}, "head": {"b": True, "w": True}, "count": False}
    assert_equal(by_name.init(params), optimizer(trainable=flags).init(params))


def test_partition_with_all_params_is_the_same_as_freezing():
    tx = optax.partition(
        {"ours": optimizer(DIAGONAL), "rest": optax.set_to_zero()}, {"b": "ours", "w": "rest"}
    )
    result = train(tx, extra=lambda params, grads: {"all_params": params, "grad": grads})
    assert_follows(result, reference(DIAGONAL, names="b"))


def test_two_optimizers_in_a_partition_each_average_their_own_leaves():
    tx = optax.partition({name: optimizer(DIAGONAL) for name in "bw"}, {"b": "b", "w": "w"})
    params, state = train(tx, extra=lambda params, grads: {"all_params": params})
    each = {name: averaged(params, state.inner_states[name])[name] for name in "bw"}
    assert_equal(averaged(params, state), each)
    assert all(jnp.any(each[name] != params[name]) for name in "bw")
    with pytest.raises(ValueError, match="holds 2 ASDM2 optimizers"):
        info(state)


def decay(count):
    return 20 / (20 + jnp.asarray(count, float))


def test_schedules_and_groups_reach_the_right_leaves():
    tx = optimizer(DIAGONAL, {"b": 0.5, "w": decay}, weight_decay={"b": 0.0, "w": 0.1})

    def scales(count):
        return {"multiplier": [0.5, float(decay(count))], "weight_decay": [0.0, 0.1]}

    assert_follows(train(tx), reference(DIAGONAL, scales=scales))


def test_inject_hyperparams_schedules_the_multiplier():
    tx = optax.inject_hyperparams(optimizer)(DIAGONAL, multiplier=decay, weight_decay=0.1)

    def scales(count):
        return {"multiplier": float(decay(count)), "weight_decay": 0.1}

    assert_follows(train(tx), reference(DIAGONAL, scales=scales))


@pytest.mark.parametrize("config", [DIAGONAL, Config.paper("b")], ids=["default", "paper"])
def test_accumulation_equals_the_whole_batch(config):
    def in_four(params, batch):
        return accumulated(loss, jax.tree.map(lambda x: x.reshape(4, 2, -1), batch))(params)

    assert_follows(train(optimizer(config), in_four), reference(config))


def test_accumulation_holds_one_micro_batch_at_a_time():
    def wide(params, x):
        return jnp.mean(jnp.tanh(jnp.tanh(x[:, None] * params) @ jnp.ones((256, 8))))

    def scratch(count):
        gradient = jit(lambda params, x: jax.grad(accumulated(wide, x))(params))
        compiled = gradient.lower(jnp.ones(256), jnp.ones((count, 256))).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch(32) < 2 * scratch(2)


def test_after_freeze_a_step_never_evaluates_the_loss():
    config, data = Config.paper("b"), batches()
    tx = optax.chain(optax.identity(), optimizer(config))
    params, tuning = run(jit(stepper(tx)), start(), tx.init(start()), data[:20])

    def step(params, state, batch):
        updates, state = tx.update(
            jax.grad(loss)(params, batch), state, params, value_fn=pytest.fail
        )
        return optax.apply_updates(params, updates), state

    result = run(jit(step), params, freeze(tuning), data[20:])
    assert_follows(result, reference(config, frozen_at=20))
    assert optax.tree.size(result[1]) < optax.tree.size(tuning) / 2


@pytest.mark.parametrize("config", [Config(), Config.paper("n")], ids=["default", "paper"])
def test_tree_map_params_finds_every_vector(config):
    params = {"b": jnp.zeros(5), "w": jnp.zeros((3, 5))}
    tx = optimizer(config)
    state = tx.init(params)
    named = optax.tree_map_params(tx, lambda _, name: name, state, {"b": "b", "w": "w"})
    shapes = [leaf.shape for leaf in jax.tree.leaves(state)]
    names = [leaf for leaf in jax.tree.leaves(named) if isinstance(leaf, str)]
    assert names == ["b", "w"] * shapes.count((3, 5)) != []


def test_a_chain_may_go_on_with_optimizers_for_other_leaves():
    def only(name, tx):
        return optax.masked(tx, {"b": name == "b", "w": name == "w"})

    def whole(params, grads):
        return {"all_params": params}

    for later in (optax.sgd(0.0), optimizer(DIAGONAL, multiplier=0.0)):
        tx = optax.chain(only("w", optimizer(DIAGONAL)), only("b", later), optax.identity())
        params, _ = train(tx, extra=whole)
        assert_close(params, reference(DIAGONAL, names="w")[0], 1e-3)


@pytest.mark.parametrize("rate", [3e-4, optax.warmup_cosine_decay_schedule(0, 1e-3, 100, 1000)])
def test_a_learning_rate_as_the_multiplier_gets_a_warning(rate):
    with pytest.warns(UserWarning, match="looks like a learning rate"):
        optimizer(multiplier=rate)
    # Warnings are errors here.
    optimizer(multiplier={"w": rate, "b": optax.linear_schedule(0, 1, 100_000)})


def test_the_default_accumulates_under_multi_steps():
    tx, params = optax.MultiSteps(optimizer(DIAGONAL), 2), start()

    @jit
    def step(params, state, batch):
        for half in (slice(0, None, 2), slice(1, None, 2)):
            grads = jax.grad(loss)(params, jax.tree.map(lambda x, half=half: x[half], batch))
            updates, state = tx.update(grads, state, params)
            params = optax.apply_updates(params, updates)
        return params, state

    assert_close(averaged(*run(step, params, tx.init(params), batches())), reference(DIAGONAL)[1])


def test_flaxs_train_state_with_apply_if_finite_beats_adamw():
    from flax.training.train_state import TrainState

    def final_loss(tx):
        def loss(w):
            return jnp.mean((w - jnp.arange(4.0) / 4) ** 2)

        def step(state, scale):
            grads = jax.grad(lambda params: scale * loss(params["w"]))(state.params)
            return state.apply_gradients(grads=grads), None

        tx = optax.apply_if_finite(tx, 3)
        state = TrainState.create(apply_fn=None, params={"w": jnp.zeros(4)}, tx=tx)
        return loss(jax.lax.scan(step, state, jnp.ones(300).at[50].set(jnp.nan))[0].params["w"])

    assert final_loss(optimizer()) < final_loss(optax.adamw(1e-3))
