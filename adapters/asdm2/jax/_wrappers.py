"""The optax wrappers that keep part of the loss from the transformation inside them."""

import inspect

import jax
import optax

from ._trees import Tree


def refuse_multi_steps() -> None:
    """`MultiSteps` leaves no mark on what it passes in, so only the call stack can show it."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code is optax.MultiSteps.init.__code__:
            raise ValueError(
                "optax.MultiSteps would give ASDM2 the gradient of all micro-batches but the "
                "value_fn of the last one alone. Remove it, and take one step on "
                "value_fn = asdm2.jax.accumulated(loss, micro_batches), which needs no more memory."
            )
        frame = frame.f_back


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


def is_placeholder(params: Tree) -> bool:
    """Whether `optax.tree_map_params` is asking where in the state the parameters appear."""
    return type(params).__name__ == "_ParamsPlaceholder"


def _is_masked(node: Tree) -> bool:
    return isinstance(node, optax.MaskedNode)
