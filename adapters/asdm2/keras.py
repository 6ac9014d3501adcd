"""ASDM2 for Keras 3, on its JAX and PyTorch backends: `model.compile(optimizer=ASDM2(), ...)`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, replace
from itertools import repeat
from typing import Any

import keras
from keras import ops

import asdm2core as core
from asdm2core import Backend, Config, Info, State
from asdm2core._compat import Shape, Vector

from ._buckets import members_of
from ._tuples import flattened, mapped

__all__ = ["ASDM2"]

# What a script gives to Adam or SGD for their own arithmetic, which ASDM2 replaces.
_OF_OTHER_OPTIMIZERS = {"beta_1", "beta_2", "epsilon", "amsgrad", "momentum", "nesterov"}
_SMALL = 2**13  # tensors with fewer entries are packed together, and never sharded


@keras.saving.register_keras_serializable(package="asdm2")
class ASDM2(keras.optimizers.Optimizer):  # type: ignore[misc]
    """An optimizer that tunes its own step size.

    Args:
        config: By default `Config()`. A number or a schedule in its place is `learning_rate`.
        learning_rate: Only ratios matter: its value, over the largest that any step has seen,
            multiplies the tuned rate. A script's own rate, schedule and callbacks can stay.
        weight_decay: As in AdamW. It replaces that of `config`.
        options: Those of every Keras optimizer, such as `clipnorm`. Adam's own play no part.
    """

    def __init__(
        self,
        config: Any = None,
        *,
        learning_rate: Any = 1.0,
        weight_decay: float | None = None,
        **options: Any,
    ) -> None:
        if (name := keras.backend.backend()) not in ("jax", "torch"):
            raise RuntimeError(
                f"ASDM2 runs on Keras's JAX and PyTorch backends, not on {name}. "
                "Set KERAS_BACKEND to jax or torch before importing keras."
            )
        if not isinstance(config, Config | None):
            config, learning_rate = None, config
        config = config or Config()
        if config.tuner != "slope":
            raise ValueError(
                "The paper's presets evaluate the loss again, and Keras gives an optimizer only "
                "finished gradients. Use the default, or asdm2.jax or asdm2.torch."
            )
        super().__init__(
            learning_rate=float(learning_rate) if isinstance(learning_rate, int) else learning_rate,
            weight_decay=config.weight_decay or None if weight_decay is None else weight_decay,
            **{key: x for key, x in options.items() if key not in _OF_OTHER_OPTIMIZERS},
        )
        self.config: Config = config

    @property
    def info(self) -> Info:
        """What the last step used, as scalar tensors; zeros before it."""
        if not self.built:
            raise ValueError("There is no step to report on yet. Train the model first.")
        return Info(*(x.value for x in self._kept.info))

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Hold θ̄, the running average of the weights, in the model for a while."""
        if not self.built:
            raise ValueError("There is no average yet. Train the model first.")
        theta = tuple(map(ops.copy, self._packed([x.value for x in self._kept.weights])))
        self._assign(core.averaged(theta, self._state(), backend=self._hooks(theta)))
        try:
            yield
        finally:
            self._assign(theta)

    def build(self, variables: Sequence[Any]) -> None:
        """Make the state, as Keras variables."""
        if self.built:
            return
        super().build(variables)
        kept = _Kept(variables)
        object.__setattr__(self, "_kept", kept)  # Keras would wrap its tuples, and save its weights
        theta = self._packed([x.value for x in variables])
        state = core.init(theta, self.config, backend=self._hooks(theta))
        shapes = [x[0] if len(x) == 1 else (-1,) for x in kept.layout]
        state = core.map_state(state, lambda leaves: _reshaped(leaves, shapes), tuple)
        zero, calls = state.settings.step_size, ops.zeros_like(state.t)
        info = Info(*[zero] * 5, *[ops.zeros((), "bool")] * 2)
        tree = state._replace(calls=calls, starting=None), info, zero
        kept.state, kept.info, kept.peak = mapped(self._variable_like, tree)

    def stateless_apply(self, *args: Any, **options: Any) -> Any:
        """On PyTorch, only this step does not overwrite the weights and the state."""
        self._kept.in_place = False
        try:
            return super().stateless_apply(*args, **options)
        finally:
            self._kept.in_place = True

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "config": asdict(self.config)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        return super().from_config(config | {"config": Config(**config["config"])}, custom_objects)

    def _apply_weight_decay(self, variables: Sequence[Any]) -> None:
        """The core does that, with the tuned rate."""

    def _backend_update_step(self, grads: Any, variables: Any, learning_rate: Any) -> None:
        """The one hook of Keras that sees all variables at once."""
        kept, given = self._kept, dict(zip(map(id, variables), grads, strict=True))
        gradient = [
            ops.convert_to_tensor(given[id(x)], sparse=False)
            if id(x) in given
            else ops.zeros_like(x)
            for x in kept.weights
        ]
        decays = [
            float(self.weight_decay or 0) * (id(x) in given and self._use_weight_decay(x))
            for x in (kept.weights[i] for leaf in kept.members for i in leaf)
        ]
        rate = ops.cast(learning_rate, kept.peak.dtype)
        peak = ops.maximum(kept.peak.value, rate)
        theta, state = self._packed([x.value for x in kept.weights]), self._state()
        with _numerics():
            theta, state, info = core.step(
                theta,
                state,
                self.config,
                gradient=self._packed(gradient),
                multiplier=ops.divide_no_nan(rate, peak),
                weight_decay=decays,
                backend=self._hooks(theta, state.calls),
            )
        self._assign(theta)
        old, new = (kept.state, kept.info, kept.peak), (state._replace(starting=None), info, peak)
        for variable, value in zip(flattened(old, []), flattened(new, []), strict=True):
            if variable is not None:
                variable.assign(ops.reshape(value, variable.shape))

    def _variable_like(self, value: Any) -> Any:
        if value is None:
            return None
        dtype, name = keras.backend.standardize_dtype(value.dtype), f"state_{len(self.variables)}"
        variable = self.add_variable(tuple(value.shape), dtype=dtype, name=name)
        variable.assign(ops.copy(value))
        return variable

    def _state(self) -> State:
        state: State = mapped(lambda x: x if x is None else _plain(x.value), self._kept.state)
        if _on_torch():
            flat = core.map_state(state, lambda x: _reshaped(x, repeat((-1,))), tuple)
            state = flat._replace(calls=int(state.calls))
        return state._replace(starting=False)

    def _packed(self, tensors: list[Any]) -> Vector:
        """PyTorch takes flat leaves. In JAX a large tensor keeps its shape, and so its sharding."""
        leaves = [[_plain(tensors[i]) for i in leaf] for leaf in self._kept.members]
        pairs = zip(leaves, self._kept.layout, strict=True)
        packed = tuple(core.pack(x, (shapes,))[0] if len(x) > 1 else x[0] for x, shapes in pairs)
        return _reshaped(packed, repeat((-1,))) if _on_torch() else packed

    def _assign(self, theta: Vector) -> None:
        order = (i for leaf in self._kept.members for i in leaf)
        for i, value in zip(order, core.unpack(theta, self._kept.layout), strict=True):
            self._kept.weights[i].assign(value)

    def _hooks(self, theta: Vector, calls: Any = None) -> Backend:
        """For the step after `calls` others, or else for work that is not worth compiling."""
        kept = self._kept
        if not _on_torch():
            from .jax._backend import backend_for as jax_backend

            return replace(jax_backend(theta), layout=kept.layout)
        from .torch._backend import backend_for as torch_backend

        device, size = theta[0].device, sum(x.numel() for x in theta)
        due = calls is not None and kept.compiler.is_due(calls, size, device, preset=False)
        compiler = kept.compiler.hook(dynamic=True) if due else None
        hooks = torch_backend(kept.layout, device, compiler=compiler)
        return hooks if kept.in_place else replace(hooks, in_place=False, chunk=0)


class _Kept:
    """The model's variables and ours, in the core's structure."""

    state: Any
    info: Any
    peak: Any  # the largest learning rate of any step

    def __init__(self, weights: Sequence[Any]) -> None:
        self.weights, shapes = list(weights), [tuple(x.shape) for x in weights]
        keys = [(x.dtype, i if math.prod(x.shape) >= _SMALL else -1) for i, x in enumerate(weights)]
        self.members = members_of(shapes, keys, capacity=2**18)
        self.layout = tuple(tuple(shapes[i] for i in leaf) for leaf in self.members)
        self.in_place = True
        if _on_torch():
            from .torch._compiler import Compiler

            self.compiler = Compiler(None)


def _on_torch() -> bool:
    return bool(keras.backend.backend() == "torch")


def _reshaped(leaves: Vector, shapes: Iterable[Shape]) -> Vector:
    pairs = zip(leaves, shapes, strict=False)
    return tuple(x if x is None else x.reshape(shape) for x, shape in pairs)


def _plain(tensor: Any) -> Any:
    return tensor.detach() if _on_torch() else tensor


def _numerics() -> AbstractContextManager[Any]:
    if _on_torch():
        return nullcontext()  # its hooks see to that
    from .jax._backend import core_numerics

    return core_numerics()
