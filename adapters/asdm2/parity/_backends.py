"""Each backend's devices, and a replay through its adapter with its own gradients.

Frameworks are imported on use, since few people have them all.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

import asdm2core
from asdm2core import Config

from ._cases import Case
from ._compare import TOLERANCES, Replay

Steps = Iterator[tuple[Any, Any]]


class Target(NamedTuple):
    """A device of one backend."""

    device: str
    replay: Replay
    dtypes: tuple[str, ...] = tuple(TOLERANCES)
    presets: bool = True  # whether it runs the paper's presets


def by_hand(case: Case, xp: Any, batch: Any) -> dict[str, Any]:
    """`grad` and `hvp` on one batch, for a library without autodiff."""
    product = partial(case.model.product, xp, batch=batch)
    return {
        "grad": partial(case.model.gradient, xp, batch=batch),
        "hvp": product if case.exact else None,
    }


def replay_arrays(optimizer: Any, xp: Any, convert: Callable[[Any], Any], case: Case) -> Steps:
    opt = optimizer([convert(x) for x in case.theta], Config(**case.config))
    for batch in case.batches:
        yield opt.step(**by_hand(case, xp, [convert(x) for x in batch])), opt.params


def _replay_core(xp: Any, convert: Callable[[Any], Any], case: Case) -> Steps:
    theta, config = [convert(x) for x in case.theta], Config(**case.config)
    state = asdm2core.init(theta, config)
    for batch in case.batches:
        loss = by_hand(case, xp, [convert(x) for x in batch])
        # NumPy does array-api-strict's arithmetic, and the core has no way to quiet it there.
        with np.errstate(all="ignore"):
            theta, state, info = asdm2core.step(theta, state, config, **loss)
        yield info, asdm2core.averaged(theta, state)


def _numpy() -> list[Target]:
    from asdm2.numpy import ASDM2

    return [Target("cpu", partial(replay_arrays, ASDM2, np, np.asarray))]


def _cupy() -> list[Target]:
    import cupy

    from asdm2.cupy import ASDM2

    def replay(device: int, case: Case) -> Steps:
        with cupy.cuda.Device(device):
            yield from replay_arrays(ASDM2, cupy, cupy.asarray, case)

    count = cupy.cuda.runtime.getDeviceCount() if cupy.is_available() else 0
    return [Target(f"cuda:{i}", partial(replay, i)) for i in range(count)]


def _strict() -> list[Target]:
    import array_api_strict as xp

    def replay(device: Any, case: Case) -> Steps:
        for info, theta_bar in _replay_core(xp, partial(xp.asarray, device=device), case):
            yield info, [x.to_device(xp.Device()) for x in theta_bar]

    # An array made without θ's device lands on the default one, and the two refuse to mix.
    return [Target("device1", partial(replay, xp.Device("device1")))]


def _torch() -> list[Target]:
    import torch

    from asdm2.torch import ASDM2

    def replay(device: str, case: Case) -> Steps:
        theta = [torch.tensor(x, device=device, requires_grad=True) for x in case.theta]
        opt = ASDM2(theta, Config(**case.config), exact_products=case.exact)
        for batch in case.batches:
            tensors = [torch.tensor(x, device=device) for x in batch]
            opt.step(partial(case.model.loss, torch, theta, tensors))
            with opt.averaged():
                yield opt.info, theta

    devices = ["cpu", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    targets = [Target(device, partial(replay, device)) for device in devices]
    if torch.backends.mps.is_available():
        targets.append(Target("mps", partial(replay, "mps"), ("float32",)))
    return targets


def _jax() -> list[Target]:
    import jax
    import optax

    from asdm2.jax import averaged, info, optimizer

    @cache  # traces with the same settings share one compiled step
    def compiled(config: Config, model: Any, exact: bool) -> tuple[Any, Any]:
        tx = optimizer(config, exact_products=exact)

        def step(theta: Any, state: Any, batch: Any) -> Any:
            loss = partial(model.loss, jax.numpy, batch=batch)
            updates, state = tx.update(jax.grad(loss)(theta), state, theta, value_fn=loss)
            theta = optax.apply_updates(theta, updates)
            return theta, state, averaged(theta, state)

        return jax.jit(tx.init), jax.jit(step)

    def replay(device: Any, case: Case) -> Steps:
        init, step = compiled(Config(**case.config), case.model, case.exact)
        with (
            jax.enable_x64(case.theta[0].dtype == np.float64),
            jax.default_device(device),
            jax.default_matmul_precision("highest"),  # a GPU's default keeps 10 bits
        ):
            theta = case.theta
            state = init(theta)
            for batch in case.batches:
                theta, state, theta_bar = step(theta, state, batch)
                yield info(state), theta_bar

    devices = dict.fromkeys([jax.local_devices(backend="cpu")[0], *jax.local_devices()])
    return [Target(str(device), partial(replay, device)) for device in devices]


def _keras() -> list[Target]:
    import keras

    from asdm2.keras import ASDM2

    @cache  # traces with the same settings and shapes share one compiled step
    def built(config: Config, shapes: tuple[Any, ...]) -> tuple[Any, ...]:
        weights, opt = [keras.Variable(np.zeros(x), dtype="float32") for x in shapes], ASDM2(config)
        opt.build(weights)
        apply = opt.stateless_apply
        if keras.backend.backend() == "jax":
            apply = sys.modules["jax"].jit(apply)
        return weights, opt, [keras.ops.copy(x.value) for x in opt.variables], apply

    def replay(case: Case) -> Steps:
        weights, opt, state, apply = built(
            Config(**case.config), tuple(x.shape for x in case.theta)
        )
        theta, state = ([keras.ops.array(x) for x in part] for part in (case.theta, state))
        for batch in case.batches:
            point = [np.array(x.tolist(), "float32") for x in theta]
            gradient = case.model.gradient(np, point, batch)
            theta, state = apply(state, list(map(keras.ops.array, gradient)), theta)
            mapping = zip([*weights, *opt.variables], [*theta, *state], strict=True)
            with keras.StatelessScope(list(mapping)), opt.averaged():
                used, theta_bar = opt.info, [x.value for x in weights]
            yield used, theta_bar

    return [Target(keras.backend.backend(), replay, ("float32",), presets=False)]


class Backend(NamedTuple):
    modules: tuple[str, ...]  # those that it needs
    targets: Callable[[], list[Target]]


BACKENDS = {
    "numpy": Backend(("numpy",), _numpy),
    "array-api-strict": Backend(("array_api_strict",), _strict),
    "torch": Backend(("torch",), _torch),
    "jax": Backend(("jax", "optax"), _jax),
    "keras": Backend(("keras",), _keras),
    "cupy": Backend(("cupy",), _cupy),
}
