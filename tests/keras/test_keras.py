"""Keras on the backend that KERAS_BACKEND names."""

import keras
import numpy as np
import pytest

from asdm2 import Config
from asdm2.keras import ASDM2
from asdm2core import init, step
from tests.manual import blocks

X = np.random.default_rng(0).normal(size=(256, 6)).astype("float32")
Y = np.stack([X[:, 0] * X[:, 1], np.sin(X[:, 2])], 1)


def net(optimizer, *middle, width=16, **options):
    keras.utils.set_random_seed(0)
    layers = keras.layers.Dense(width, activation="tanh", **options), *middle
    model = keras.Sequential([keras.Input((6,)), *layers, keras.layers.Dense(2, dtype="float32")])
    model.compile(optimizer, "mse")
    return model


def fit(model, epochs=1, size=32):
    return model.fit(X, Y, batch_size=size, epochs=epochs, shuffle=False, verbose=0)


def test_fit_with_batch_norm_beats_adamw_and_a_saved_model_goes_on_alike(tmp_path):
    ours, theirs = (
        net(
            kind(1e-3, weight_decay=0.01, beta_2=0.95),
            keras.layers.BatchNormalization(momentum=0.9),
        )
        for kind in (ASDM2, keras.optimizers.AdamW)
    )
    for model in (ours, theirs):
        fit(model, 15)
    assert ours.evaluate(X, Y, verbose=0) < 0.8 * theirs.evaluate(X, Y, verbose=0)
    ours.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    for model in (ours, loaded):
        fit(model)
    for got, expected in zip(loaded.get_weights(), ours.get_weights(), strict=True):
        np.testing.assert_array_equal(got, expected)
    with ours.optimizer.averaged():
        assert not np.array_equal(ours.get_weights()[0], loaded.get_weights()[0])
    np.testing.assert_array_equal(ours.get_weights()[0], loaded.get_weights()[0])


def test_a_schedule_decay_and_accumulation_follow_the_core():
    schedule = keras.optimizers.schedules.ExponentialDecay(1e-3, 1, 0.9)
    optimizer = ASDM2(schedule, weight_decay=10.0, gradient_accumulation_steps=2)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(2)])
    model.compile(optimizer, "mse")
    theta, config = model.get_weights(), Config()
    state = init(theta, config)
    for count, (x, y) in enumerate(zip(np.split(X, 8), np.split(Y, 8), strict=True)):
        error = (x @ theta[0] + theta[1] - y) / len(x)
        options = {"multiplier": 0.81**count, "weight_decay": [10.0, 0.0]}
        theta, state, info = step(
            theta, state, config, gradient=[x.T @ error, error.sum(0)], **options
        )
    fit(model, size=16)
    for got, expected in zip(model.get_weights(), theta, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-6)
    assert float(optimizer.info.rate) == pytest.approx(info.rate, rel=1e-3)


def test_mixed_precision_with_loss_scaling_and_a_constraint():
    keras.mixed_precision.set_global_policy("mixed_float16")
    try:
        model = net(ASDM2(), width=1400, kernel_constraint=keras.constraints.MaxNorm(0.1))
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    losses = fit(model, 6).history["loss"]
    assert losses[-1] < 0.9 * losses[0]
    assert np.linalg.norm(model.get_weights()[0], axis=0).max() < 0.1001


def test_a_stateless_step_changes_nothing_and_gives_what_the_usual_one_does():
    model = net(ASDM2(), width=1400)
    fit(model)
    optimizer, weights = model.optimizer, model.trainable_variables

    def values(tensors):
        return [keras.ops.convert_to_numpy(x).copy() for x in tensors]

    grads, before = (
        [keras.ops.ones(x.shape) for x in weights],
        values(weights + optimizer.variables),
    )
    state, theta = ([x.value for x in part] for part in (optimizer.variables, weights))
    theta, state = optimizer.stateless_apply(state, grads, theta)
    np.testing.assert_equal(values(weights + optimizer.variables), before)
    optimizer.apply(grads, weights)
    np.testing.assert_equal(values(weights + optimizer.variables), values(theta + state))


def test_a_preset_is_refused():
    with pytest.raises(ValueError, match="only finished gradients"):
        ASDM2(Config.paper("n"))


def test_another_backend_is_told_what_is_supported(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "tensorflow")
    with pytest.raises(RuntimeError, match="JAX and PyTorch backends, not on tensorflow"):
        ASDM2()


def test_the_manual():
    names = {}
    for block in blocks("docs/keras.md"):
        exec(block, names)
    assert names["loss"] < 0.05 and names["rate"] > 0
