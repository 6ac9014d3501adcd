"""JAX models beyond the race's, and the time that a transformer's step takes to compile."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from asdm2.jax import optimizer
from asdm2core import Config

from ..harness import machine
from ..harness.datasets import Rows
from ..harness.jax_training import Method, Training
from ..harness.layers import affine, autoencode, dense, stack
from ..harness.store import Record
from .cases import AUTOENCODER, SETTINGS, Compile
from .whole import WIDTHS

_VOCABULARY, _CONTEXT, _WIDTH, _HEADS = 64, 32, 64, 4


def _transformer(layers: int) -> dict[str, Any]:
    random = np.random.default_rng(0)

    def norm() -> dict[str, np.ndarray]:
        return {"scale": np.ones(_WIDTH, "f"), "shift": np.zeros(_WIDTH, "f")}

    def block() -> dict[str, Any]:
        return {
            "norms": (norm(), norm()),
            "project": dense(random, _WIDTH, 3 * _WIDTH),
            "merge": dense(random, _WIDTH, _WIDTH),
            "feed": stack(random, [_WIDTH, 4 * _WIDTH, _WIDTH]),
        }

    return {
        "tokens": dense(random, _VOCABULARY, _WIDTH)["w"],
        "positions": dense(random, _CONTEXT, _WIDTH)["w"],
        "blocks": [block() for _ in range(layers)],
        "norm": norm(),
        "head": dense(random, _WIDTH, _VOCABULARY),
    }


def _transformer_loss(params: Any, tokens: jax.Array, targets: jax.Array) -> jax.Array:
    def normed(norm: Any, x: jax.Array) -> Any:
        return jax.nn.standardize(x) * norm["scale"] + norm["shift"]

    x = params["tokens"][tokens] + params["positions"]
    for block in params["blocks"]:
        heads = affine(block["project"], normed(block["norms"][0], x))
        query, key, value = jnp.split(heads.reshape(*tokens.shape, 3 * _HEADS, -1), 3, axis=2)
        attended = jax.nn.dot_product_attention(query, key, value, is_causal=True)
        x += affine(block["merge"], attended.reshape(x.shape))
        hidden = affine(block["feed"][0], normed(block["norms"][1], x))
        x += affine(block["feed"][1], jax.nn.gelu(hidden))
    logits = affine(params["head"], normed(params["norm"], x))
    return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(logits, targets))


def _autoencoder_loss(layers: Any, x: jax.Array, y: jax.Array) -> jax.Array:
    logits = autoencode(layers[:-1], layers[-1], x)
    return jnp.sum(optax.sigmoid_binary_cross_entropy(logits, y)) / len(y)


def training(model: str, rows: Rows, batch: int, config: Config | None, device: str) -> Training:
    """Return a run of ours, or with no `config` of the baseline."""
    if model == AUTOENCODER:
        params: Any = stack(np.random.default_rng(0), WIDTHS[model])
        loss, baseline = _autoencoder_loss, optax.sgd(1e-4, momentum=0.9)
    else:
        params, loss, baseline = _transformer(2), _transformer_loss, optax.adamw(1e-3)  # type: ignore[assignment]
    method = Method(optimizer(config, exact_products=False) if config else baseline)
    return Training(params, loss, rows, batch, method, device)


def compile_time(case: Compile, device: str) -> Record:
    """Return the seconds to trace and compile a training step with ASDM2 and with AdamW."""
    clock = machine.clock(device)

    def seconds(tx: Any, layers: int) -> float:
        def step(params: Any, state: Any, tokens: jax.Array) -> Any:
            value_fn = partial(_transformer_loss, tokens=tokens[:, :-1], targets=tokens[:, 1:])
            value, grads = jax.value_and_grad(value_fn)(params)
            updates, state = tx.update(grads, state, params, value_fn=value_fn)
            return optax.apply_updates(params, updates), state, value

        params, tokens = _transformer(layers), np.zeros((8, _CONTEXT + 1), np.int32)
        state = jax.eval_shape(tx.init, params)
        jax.clear_caches()
        start = clock()
        jax.jit(step, donate_argnums=(0, 1)).lower(params, state, tokens).compile()
        return clock() - start

    adamw = optax.adamw(1e-3)
    seconds(adamw, 1)  # Starts the compiler, and on a GPU tunes the model's matrix products.
    return {
        "baseline": seconds(adamw, case.layers),
        "ours": seconds(optimizer(SETTINGS[case.setting]), case.layers),
    }
