"""`asdm2.jax` beside `optax.adamw`, each jitted with its parameters and state donated."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from asdm2.jax import export_state, import_state, info, optimizer
from asdm2core import Info

from .cases import TYPICAL, Update
from .updates import STORED, Bench

_NAP = 0.012  # seconds; Linux adds another thread's time to the clock only at each tick


def stand_in(slope: Any, *products: Any) -> Callable[[Any], jax.Array]:
    """Return a loss that costs nothing: its gradient and its products are stored arrays."""
    turns = itertools.cycle(products)

    @jax.custom_vjp
    def gradient(params: Any) -> Any:
        return slope

    @jax.custom_vjp
    def value(params: Any) -> jax.Array:
        return jnp.zeros(())

    gradient.defvjp(lambda params: (slope, None), lambda _, v: (next(turns),))
    value.defvjp(lambda params: (jnp.zeros(()), params), lambda params, _: (gradient(params),))
    return value


def _settle() -> None:
    """Wait for the thread that frees a call's temporaries, or its time counts against the next."""
    busy = True
    while busy:
        start = time.process_time()
        time.sleep(_NAP)
        busy = time.process_time() - start > _NAP / 2


class JaxBench(Bench):
    """One call of a compiled function is one step, as in a loop in Python."""

    def __init__(self, case: Update, device: str) -> None:
        super().__init__(case, device)
        theta, adam, *self._stored = (
            list(map(jnp.array, self.draw(seed))) for seed in range(2 + STORED)
        )
        self._reads = 4 if self.config.tuner == "hypergradient" else 2
        ours, adamw = optimizer(self.config), optax.adamw(1e-3)

        def our_step(carry: Any, grads: Any, *others: Any) -> Any:
            params, state = carry
            value_fn = stand_in(*others)
            updates, state = ours.update(grads, state, params, value_fn=value_fn, grad=grads)
            return optax.apply_updates(params, updates), state

        def adamw_step(carry: Any, grads: Any) -> Any:
            params, state = carry
            updates, state = adamw.update(grads, state, params)
            return optax.apply_updates(params, updates), state

        self._ours, self._adam = (theta, ours.init(theta)), (adam, adamw.init(adam))
        start = time.perf_counter()
        lowered = jax.jit(our_step, donate_argnums=0).lower(
            self._ours, *self._stored[: self._reads]
        )
        self._our_step = lowered.compile()
        self.compile_seconds = time.perf_counter() - start
        self._adamw_step = jax.jit(adamw_step, donate_argnums=0)

    def start(self, calls: int) -> None:
        self.ours()
        params, state = self._ours
        saved = export_state(state, self.config)
        saved["state"]["calls"] = calls
        self._ours = params, import_state(saved, params)[0]

    def ours(self) -> None:
        self._ours = self._our_step(self._ours, *self.rotated(self._stored)[: self._reads])
        self._latest = self._ours[0]

    def adamw(self) -> None:
        self._adam = self._adamw_step(self._adam, self.rotated(self._stored)[0])
        self._latest = self._adam[0]

    def wait(self) -> None:
        self._latest[-1].block_until_ready()  # All results of a call are ready together.
        if self.device == "cpu" and self.case.size >= TYPICAL:
            _settle()

    def info(self) -> Info:
        return info(self._ours[1])

    def state_bytes(self) -> int:
        return sum(x.nbytes for x in jax.tree.leaves(self._ours[1]))

    def scratch_bytes(self) -> int:
        """XLA plans one allocation for all branches of the step."""
        self.ours()
        plan: Any = self._our_step.memory_analysis()
        return int(plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes)
