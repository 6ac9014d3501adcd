"""Each mistake gets an error that names it and its fix."""

import jax
import jax.numpy as jnp
import optax
import pytest

from asdm2 import Config
from asdm2.jax import accumulated, averaged, freeze, info, optimizer

PARAMS = {"b": jnp.ones(2), "w": jnp.ones((2, 2))}
PAPER = optimizer(Config.paper("n"))


def value_fn(params):
    return jnp.sum(params["w"] @ params["b"])


def update(tx=None, **changes):
    tx = tx or optimizer()
    arguments = {
        "updates": PARAMS,
        "state": tx.init(PARAMS),
        "params": PARAMS,
        "value_fn": value_fn,
    }
    return jax.eval_shape(lambda state: tx.update(**arguments | {"state": state} | changes),
                          arguments["state"])  # fmt: skip


MISTAKES = {
    r"no learning rate to give": lambda: optimizer(1e-3),
    r"multiplier must be a finite number, 0 or more": lambda: optimizer(multiplier={"w": -1.0}),
    r"weight_decay must be .* holds 'high'": lambda: optimizer(weight_decay="high"),
    r"multiplier has no value for params\['b'\]": lambda: update(optimizer(multiplier={"w": 1.0})),
    r"multiplier does not fit.*\['c'\]": lambda: update(optimizer(multiplier={"c": 1.0})),
    r"weight_decay was given a function of the parameters": lambda: optimizer(
        weight_decay=lambda params: jax.tree.map(lambda p: 0.1 * (p.ndim > 1), params)
    ),
    r"weight_decay must be a finite number.*True": lambda: optimizer(weight_decay={"w": True}),
    r"multiplier must be a finite scalar": lambda: update(optimizer(None, lambda _: jnp.ones(2))),
    r"trainable does not fit": lambda: optimizer(trainable=[True]).init(PARAMS),
    r"trainable gives 'w' for params\['b'\]": lambda: optimizer(trainable="w").init(PARAMS),
    r"nothing to train: params is empty": lambda: optimizer().init({"a": None}),
    r"trainable is all False": lambda: optimizer(trainable=False).init(PARAMS),
    r"params\['n'\] has dtype int32.*trainable": lambda: optimizer().init({"n": jnp.arange(2)}),
    r"params\[0\] is a str, not a JAX array": lambda: optimizer().init(["relu"]),
    r"(?s)value_fn is missing.*value_fn=value_fn": lambda: update(PAPER, value_fn=None),
    r"value_fn is a float, not a function": lambda: update(PAPER, value_fn=0.5),
    r"value_fn gave shape \(2,\)": lambda: update(PAPER, value_fn=lambda params: params["b"]),
    r"params is missing": lambda: update(params=None),
    r"state is a dict. Call update": lambda: update(state=PARAMS),
    r"grads has no leaf grads\['w'\]": lambda: update(updates={"b": PARAMS["b"], "w": None}),
    r"gave shape \(3,\)": lambda: update(updates=PARAMS | {"b": jnp.ones(3)}),
    r"state was made for parameters of shapes": lambda: update(params=PARAMS | {"b": jnp.ones(3)}),
    r"not those that went to init": lambda: update(params=PARAMS | {"c": jnp.ones(3)}),
    r"another normalizer or tuner": lambda: update(state=optimizer(Config.paper("b")).init(PARAMS)),
    r"all_params=params": lambda: update(optax.masked(PAPER, {"b": True, "w": False})),
    r"no state of ASDM2 in it": lambda: info(optax.adam(1e-3).init(PARAMS)),
    r"state is a dict with no state": lambda: averaged(optimizer().init(PARAMS), PARAMS),
    r"no step size to keep yet": lambda: freeze(optimizer().init(PARAMS)),
    r"Call it outside jit": lambda: jax.jit(freeze)(optimizer().init(PARAMS)),
    r"same first axis": lambda: accumulated(value_fn, (jnp.ones((2, 3)), jnp.ones((3, 3)))),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message):
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message]()


def test_a_fault_in_the_loss_is_not_taken_for_a_missing_second_derivative():
    def faulty(params):
        raise ValueError("my own bug")

    with pytest.raises(ValueError, match="my own bug"):
        update(optimizer(Config.paper("n")), value_fn=faulty)
