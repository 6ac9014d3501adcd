"""From the user's `value_fn` to the gradients and products that the core asks for."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from ._backend import current_numerics, is_traced
from ._devices import Axes, varying
from ._trees import Leaves, Path, Tree, replaced

_MISSING = """\
The paper's presets evaluate the loss again, so update needs it as a function of the parameters:

    def value_fn(params):
        return loss(params, batch)  # the batch and the random key that gave grads

    grads = jax.grad(value_fn)(params)
    updates, state = tx.update(grads, state, params, value_fn=value_fn)

With Flax, pass value_fn=... to nnx.Optimizer.update; TrainState.apply_gradients cannot forward \
it, so call tx.update yourself."""


def accumulated(loss: Callable[[Tree, Tree], jax.Array], batches: Tree) -> Callable[[Tree], Any]:
    """A `value_fn` for gradient accumulation: the mean of `loss(params, batch)` over micro-batches.

    Its gradients and products cover every micro-batch, and hold the activations of one at a time.

    Args:
        loss: The mean loss on one micro-batch.
        batches: Any pytree of arrays, random keys included, whose first axis counts micro-batches.

    >>> value_fn = accumulated(lambda w, x: jnp.mean(w * x), jnp.arange(8.0).reshape(4, 2))
    >>> float(jax.grad(value_fn)(1.0))
    3.5
    """
    counts = {jnp.shape(leaf)[:1] for leaf in jax.tree.leaves(batches)}
    if len(counts) != 1 or counts & {(), (0,)}:
        raise ValueError(
            "accumulated: every array in batches needs the same first axis, the number of "
            f"micro-batches, but their shapes begin with {sorted(counts)}. Stack the micro-batches."
        )
    one = jax.checkpoint(loss, prevent_cse=False)
    return lambda params: jnp.mean(jax.lax.map(lambda batch: one(params, batch), batches))


def bound(value_fn: Any, extra_args: Mapping[str, Any]) -> Callable[[Tree], Any]:
    """`value_fn` with the keywords of `update` that it names, as in optax's line searches."""
    if value_fn is None:
        raise TypeError(f"value_fn is missing. {_MISSING}")
    if not callable(value_fn):
        raise TypeError(f"value_fn is a {type(value_fn).__name__}, not a function. {_MISSING}")
    named = list(inspect.signature(value_fn).parameters)[1:] if extra_args else []
    keywords = {name: extra_args[name] for name in named if name in extra_args}
    return lambda params: value_fn(params, **keywords)


def whole_model(params: Tree, all_params: Tree) -> Tree:
    """The tree that `value_fn` takes. `masked` and `partition` pass placeholders for part of it."""
    tree = params if all_params is None else all_params
    if any(map(_is_masked, jax.tree.leaves(tree, is_leaf=_is_masked))):
        raise ValueError(
            "Under optax.masked or optax.partition, ASDM2 sees only its own parameters, but "
            "value_fn needs them all. Add all_params=params to the call of update (and leave "
            "mask_compatible_extra_args off). To freeze leaves, optimizer(trainable=...) is enough."
        )
    return tree


def _is_masked(node: Tree) -> bool:
    return isinstance(node, optax.MaskedNode)


class Loss:
    """One step's loss as a function of the trained leaves, under the user's numerical settings."""

    def __init__(
        self, value_fn: Callable[[Tree], Any], params: Tree, paths: Sequence[Path], axes: Axes
    ) -> None:
        self._value_fn, self._params, self._paths, self._axes = value_fn, params, paths, axes
        self._numerics = current_numerics()
        self._local_gradient = jax.grad(self._value)
        # One trace of the model then serves every evaluation. Eagerly it would compile each step.
        self._traced_once = jax.jit(self._local_gradient)

    def _value(self, leaves: Leaves) -> jax.Array:
        point = replaced(self._params, dict(zip(self._paths, leaves, strict=True)))
        value = self._value_fn(point)
        if isinstance(value, tuple):  # (loss, aux), as for has_aux=True
            value = value[0]
        if not isinstance(value, jax.Array) or value.shape != ():
            what = f"shape {value.shape}" if isinstance(value, jax.Array) else type(value).__name__
            raise TypeError(f"value_fn gave {what}. It must give a scalar loss, or (loss, aux).")
        split = varying(value)
        if split - set(self._axes):
            raise ValueError(
                f"value_fn gives each device along {split} the loss on its own part of the batch. "
                "Return jax.lax.pmean(loss, axis_name), or pass optimizer(axis_name=...)."
            )
        mean: jax.Array = jax.lax.pmean(value, tuple(split))
        return mean

    def _over_devices(self, vector: Leaves) -> Leaves:
        """Where JAX tracks no types, the gradient of even an averaged loss is the device's own."""
        untracked = tuple(axis for axis in self._axes if not varying(jax.lax.axis_index(axis)))
        result: Leaves = jax.lax.pmean(vector, untracked)
        return result

    def gradient(self, point: Leaves) -> Leaves:
        with self._numerics():
            local = self._traced_once if is_traced(point) else self._local_gradient
            return self._over_devices(local(point))

    def products(self, theta: Leaves) -> Callable[[Leaves, Leaves], Leaves] | None:
        """Exact products that share one pass at θ, or None if JAX cannot take them.

        They are reverse over reverse, because `custom_vjp` has no forward mode.
        """
        try:
            _, pull_back = jax.vjp(self._local_gradient, theta)
            jax.eval_shape(pull_back, theta)
        except (NotImplementedError, TypeError, ValueError) as error:
            jax.eval_shape(self._local_gradient, theta)  # A fault in the loss itself must surface.
            warnings.warn(
                f"JAX cannot differentiate value_fn twice ({error}), so ASDM2 takes differences of "
                "gradients. optimizer(exact_products=False) asks for that.",
                stacklevel=3,
            )
            return None

        def product(_: Leaves, v: Leaves) -> Leaves:
            with self._numerics():
                return self._over_devices(pull_back(v)[0])

        return product
