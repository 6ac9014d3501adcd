"""The optax wrappers that keep part of the loss from ASDM2, or change its updates behind its back.

They leave no mark on what they pass in, so only the call stack can show them.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import FrameType
from typing import Any

import jax
import optax

from ._trees import Path, Tree, by_path

_CHAIN: Any = optax.chain(optax.identity()).update


def _calls_of(function: Callable[..., Any]) -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code is function.__code__:
            yield frame


def refuse_multi_steps() -> None:
    if any(_calls_of(optax.MultiSteps.init)):
        raise ValueError(
            "optax.MultiSteps would give ASDM2 the gradient of all micro-batches but the value_fn "
            "of the last one alone. Remove it, and take one step on "
            "value_fn = asdm2.jax.accumulated(loss, micro_batches), which needs no more memory."
        )


def refuse_later_changes(paths: Sequence[Path]) -> None:
    """Later members of a chain may pass our leaves on as they are, as a mask on others does."""
    if any(_calls_of(_try_member)):
        return
    for frame in _calls_of(_CHAIN):
        call = frame.f_locals
        for later in range(len(call["new_state"]) + 1, len(call["state"])):
            jax.eval_shape(partial(_try_member, call, later, paths))


def _try_member(call: Mapping[str, Any], index: int, paths: Sequence[Path]) -> None:
    """`call` has the local variables of the chain's update."""
    update, state = call["update_fns"][index], call["state"][index]
    passed_on, _ = update(call["updates"], state, call["params"], **call["extra_args"])
    before, after = by_path(call["updates"]), by_path(passed_on)
    if any(before.get(path) is not after.get(path) for path in paths):
        raise ValueError(
            "A transformation after ASDM2 in optax.chain changes its updates, which would spoil "
            "the average. Move clipping before ASDM2. Give a schedule or a scale to optimizer as "
            "its multiplier, and a decay as its weight_decay."
        )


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
