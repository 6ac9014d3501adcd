"""Training in JAX: any optax transformation, looped under `jit`."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from asdm2.jax import averaged, optimizer
from asdm2core import Config

from . import machine

Loss = Callable[[Any, jax.Array, jax.Array], jax.Array]  # (params, x, y) -> mean over rows

finished: Callable[[Any], Any] = jax.block_until_ready

_CHUNK = 500  # Steps per call. One shape for the row numbers means one compilation.


def _iterate(params: Any, state: Any) -> Any:
    del state
    return params


class Method(NamedTuple):
    """An optimizer, and the weights at which its authors say to evaluate it."""

    transformation: optax.GradientTransformation
    answer: Callable[[Any, Any], Any] = _iterate


def ours(config: Config) -> Method:
    """Return ASDM2 through its public adapter."""
    return Method(optimizer(config), averaged)


class Training:
    """A model, its optimizer's state and the compiled loop that advances both."""

    def __init__(
        self, params: Any, loss: Loss, data: Any, batch: int, method: Method, device: str
    ) -> None:
        transformation = optax.with_extra_args_support(method.transformation)

        def loop(carry: Any, data: Any, rows: jax.Array, steps: jax.Array) -> Any:
            def step(index: jax.Array, carry: Any) -> Any:
                params, state = carry
                x, y = (array[rows[index]] for array in data)

                def value_fn(params: Any) -> jax.Array:
                    return loss(params, x, y)

                grads = jax.grad(value_fn)(params)
                updates, state = transformation.update(
                    grads, state, params, value_fn=value_fn, grad=grads
                )
                return optax.apply_updates(params, updates), state

            return jax.lax.fori_loop(0, steps, step, carry)

        self._data = jax.device_put(tuple(data))
        self._clock = machine.clock(device)
        begun = self._clock()
        # Copies, since the loop takes over their memory and a state may hold the parameters.
        carry = jax.tree.map(jnp.array, (params, jax.jit(transformation.init)(params)))
        self._answer = jax.jit(method.answer)
        self._rows = np.zeros((_CHUNK, batch), np.int32)
        start = time.perf_counter()
        arguments = carry, self._data, self._rows, np.int32(0)
        self._loop = jax.jit(loop, donate_argnums=0).lower(*arguments).compile()
        # The first call finishes loading the program; with no steps it changes nothing.
        self.params, self.state = finished(self._loop(*arguments))
        self.compile_seconds = time.perf_counter() - start
        self.start_up_seconds = self._clock() - begun

    def advance(self, batches: np.ndarray) -> float:
        """Take a step on each batch of row numbers, and return the seconds that took."""
        seconds = 0.0
        for first in range(0, len(batches), _CHUNK):
            chunk = batches[first : first + _CHUNK]
            self._rows[: len(chunk)] = chunk
            rows, steps = jnp.array(self._rows), jnp.int32(len(chunk))
            start = self._clock()
            carry = self._loop((self.params, self.state), self._data, rows, steps)
            self.params, self.state = finished(carry)
            seconds += self._clock() - start
        return seconds

    def answer(self) -> Any:
        """Return the weights to evaluate."""
        return self._answer(self.params, self.state)

    def state_size(self) -> float:
        """Return the bytes of the optimizer's state over the bytes of the parameters."""
        state, params = (
            sum(leaf.nbytes for leaf in jax.tree.leaves(tree)) for tree in (self.state, self.params)
        )
        return float(state / params)
