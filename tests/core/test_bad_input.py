"""Mistakes raise at once, and name the argument and the fix."""

import math
from dataclasses import FrozenInstanceError, fields

import array_api_strict as strict
import numpy as np
import pytest

from asdm2core import Config, averaged, freeze, init, step
from tests.support import CONFIGS, PRESETS, Run, each_config, each_preset

INVALID = {
    "weight_decay": [-0.1, math.inf],
    "clip_norm": [0, -1.0],
    "max_step_size": [0.0, math.inf],
    "normalizer": ["adam", None],
    "nesterov": [1, "yes"],
    "delta": [-1e-3, True],
    "rho": [0.0, 1.0],
    "eps": [0.0],
    "t0": [0, 2.5],
    "lambda_min": [-0.1, 1.0],
    "c": [0.0],
}


@pytest.mark.parametrize("name", [field.name for field in fields(Config)])
def test_invalid_setting(name):
    for value in [math.nan, "0.1", [1], *INVALID.get(name, [])]:
        with pytest.raises(ValueError, match=f"{name} must be .+, but it is"):
            Config(**{name: value})


def test_unknown_variant_or_setting():
    with pytest.raises(ValueError, match="variant must be 'b' or 'n'"):
        Config.paper("adam")
    with pytest.raises(TypeError, match="lr"):
        Config.paper("n", lr=1e-3)


def test_config_is_a_value():
    assert len({Config(rho=np.float64(0.5)), Config(rho=0.5)}) == 1
    with pytest.raises(FrozenInstanceError):
        Config().rho = 0.5


def test_a_learning_rate_in_place_of_the_config():
    with pytest.raises(TypeError, match="no learning rate"):
        init(np.zeros(2), 1e-3)


@each_config
@pytest.mark.parametrize(
    ("theta", "error", "message"),
    [
        (np.zeros(2, int), TypeError, r"theta\[0\] has dtype int.*Cast"),
        ([np.zeros(2), np.zeros(2, bool)], TypeError, r"theta\[1\] has dtype bool.*Cast"),
        (np.zeros(2, complex), TypeError, "complex128.*Cast"),
        ([1.0, 2.0], TypeError, "holds a float.*asarray"),
        ({"w": np.zeros(2)}, TypeError, "holds a dict.*flatten"),
        ([[np.zeros(2)]], TypeError, "holds a list.*flatten"),
        ([np.zeros(2), strict.zeros(2)], TypeError, r"theta\[1\].*one library"),
        ([], ValueError, "theta is empty"),
        (np.zeros(0), ValueError, "not empty"),
    ],
)
def test_unusable_parameters(config, theta, error, message):
    with pytest.raises(error, match=message):
        init(theta, config)


THETA = [np.ones((2, 3)), np.ones(3)]
WRONG_RESULTS = [
    (None, TypeError, "gave a NoneType"),
    (np.ones(9), TypeError, "must give a sequence of 2 arrays"),
    (THETA[:1], ValueError, "gave 1 arrays, but theta has 2"),
    ((1.0, THETA), TypeError, r"theta\[0\] is a builtins.float"),
    ([THETA[0], None], TypeError, r"theta\[1\] is a builtins.NoneType"),
    ([THETA[0].T, THETA[1]], ValueError, r"shape \(3, 2\) for theta\[0\]"),
    ([THETA[0], np.ones(1)], ValueError, r"shape \(1,\) for theta\[1\]"),
    ([THETA[0], np.ones(3, int)], TypeError, "dtype int"),
    ([THETA[0], strict.ones(3)], TypeError, "array_api_strict.*one library"),
]


@pytest.mark.parametrize(
    ("config", "name"),
    [(Config(), "grad"), (Config(), "gradient")]
    + [(config, name) for config in PRESETS.values() for name in ("grad", "grad_bar")],
)
@pytest.mark.parametrize(("result", "error", "message"), WRONG_RESULTS)
def test_wrong_gradient(config, name, result, error, message):
    run, callables = Run.start(THETA, config), {"grad": lambda x: x, name: lambda x: result}
    if name == "gradient":
        callables[name] = 0.0 if result is None else result
        message = message.replace("gave a NoneType", "gave a float")
    with pytest.raises(error, match=f"^{name}.*{message}"):
        for _ in range(50):
            run = run.step(**callables)


@each_preset
@pytest.mark.parametrize(("result", "error", "message"), WRONG_RESULTS)
def test_wrong_product(config, result, error, message):
    with pytest.raises(error, match=f"^hvp.*{message}"):
        Run.start(THETA, config).step(lambda x: x, hvp=lambda x, v: result)


@each_config
def test_a_gradient_in_place_of_the_function(config):
    with pytest.raises(TypeError, match="grad must be a function"):
        Run.start(THETA, config).step(THETA)


@each_config
@pytest.mark.parametrize("name", ["multiplier", "weight_decay"])
@pytest.mark.parametrize("value", [-1.0, math.nan, math.inf, "1", [1.0], np.ones(3)])
def test_wrong_multiplier_or_decay(config, name, value):
    with pytest.raises(ValueError, match=f"^{name}"):
        Run.start(THETA, config).step(lambda x: x, **{name: value})


@each_config
def test_state_of_other_parameters(config):
    state = init(THETA, config)
    with pytest.raises(ValueError, match="state was made for parameters of shapes.*call init"):
        step(THETA[::-1], state, config, grad=lambda x: x)
    with pytest.raises(ValueError, match="state was made for parameters of shapes"):
        averaged(THETA[0], state)
    with pytest.raises(TypeError, match="one library"):
        step([strict.asarray(x) for x in THETA], state, config, grad=lambda x: x)


@each_config
def test_parameters_cast_after_init(config):
    """A float64 θ beside float32 state would silently turn the state to float64, or back."""
    narrow = [x.astype("float32") for x in THETA]
    for before, after in (narrow, THETA), (THETA, narrow):
        with pytest.raises(TypeError, match="float32"):
            step(after, init(before, config), config, grad=lambda x: x)


@each_config
def test_state_of_another_config(config):
    for other in set(CONFIGS.values()) - {config}:
        with pytest.raises(ValueError, match="Pass the config that went to init"):
            step(THETA, init(THETA, config), other, grad=lambda x: x)


@each_config
def test_freezing_before_there_is_a_step_size(config):
    with pytest.raises(ValueError, match="Take some steps"):
        freeze(init(THETA, config))
