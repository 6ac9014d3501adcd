"""The optax transformation: containers in, one call of the core's `step`, updates out."""

from collections.abc import Hashable
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import optax

import asdm2core
from asdm2core import Config, State, map_state

from ._backend import astype, backend_for, core_numerics
from ._devices import check_data_parallel
from ._loss import Loss, bound, whole_model
from ._order import in_place
from ._scales import check_multiplier, check_scale, scales_now
from ._state import ASDM2State, paths_of, unwrap, wrap
from ._trees import Leaves, Path, Tree, pick, replaced, trained


def optimizer(
    config: Config | None = None,
    multiplier: Any = 1.0,
    trainable: Any = None,
    *,
    weight_decay: Any = None,
    axis_name: Hashable | tuple[Hashable, ...] | None = None,
    exact_products: bool = True,
) -> optax.GradientTransformationExtraArgs:
    """ASDM2, which needs no learning rate. In an `optax.chain` it goes last.

    >>> def loss(params):
    ...     return jnp.sum((params - 1) ** 2)
    >>> tx, params = optimizer(), jnp.zeros(3)
    >>> state = tx.init(params)
    >>> @jax.jit
    ... def step(params, state):
    ...     updates, state = tx.update(jax.grad(loss)(params), state, params)
    ...     return optax.apply_updates(params, updates), state
    >>> for _ in range(500):
    ...     params, state = step(params, state)
    >>> bool(loss(params) < 1e-3)
    True

    Args:
        config: `Config()` by default.
        multiplier: Scales each step: a number, a schedule, or a tree of these like the parameters,
            in which one entry may stand for a subtree.
        trainable: Such a tree of bools, or a function that makes one from the parameters. Leaves
            marked False get zero updates and no state.
        weight_decay: Replaces `config.weight_decay`, in any form that `multiplier` takes.
        axis_name: The axes of `shard_map` or `pmap` over which `value_fn` is to be averaged.
        exact_products: Whether the paper's presets take Hessian-vector products by
            differentiating twice, and not as differences of gradients.

    Returns:
        A transformation whose `update(grads, state, params)` is all that the default needs. It
        ignores the keywords that the paper's presets take:

        - `value_fn`: the loss on this step's batch, as a function of the parameters. Required.
        - `grad`: its gradient at `params` before any clipping. It saves evaluating that again.
        - `all_params`: the whole tree of parameters, under `optax.masked` or `optax.partition`.
        - any other keyword that `value_fn` names.
    """
    if not isinstance(config, Config | None):
        raise TypeError(
            f"config must be a Config, not {config!r}. There is no learning rate to give; pass "
            "other settings as in optimizer(Config(weight_decay=0.01))."
        )
    settings = config or Config()
    paper = settings.tuner == "hypergradient"
    if weight_decay is None:
        weight_decay = settings.weight_decay
    check_multiplier(multiplier)
    check_scale("weight_decay", weight_decay)
    axes = tuple(axis_name) if isinstance(axis_name, tuple | list) else (axis_name,)
    named = axis_name is not None
    axes = axes if named else ()

    def init(params: Tree) -> ASDM2State:
        # `optax.tree_map_params` is asking where in the state the parameters appear.
        if type(params).__name__ == "_ParamsPlaceholder":
            return _outline(optimizer(settings).init(jnp.zeros(())), params)
        theta = trained(params, trainable)
        leaves = tuple(theta.values())
        with core_numerics():
            core = asdm2core.init(leaves, settings, backend=backend_for(leaves))
        return wrap(core, None, settings, params, theta)

    def update(
        updates: Tree,
        state: ASDM2State,
        params: Tree = None,
        *,
        value_fn: Any = None,
        grad: Tree = None,
        all_params: Tree = None,
        **extra_args: Any,
    ) -> tuple[Tree, ASDM2State]:
        _check_call(state, params)
        selected, paths, core = trained(params, trainable), paths_of(state), unwrap(state)
        _check_selection(list(selected), paths)
        theta, direction = tuple(selected.values()), pick("grads", updates, paths)
        raw = None if grad is None or not paper else pick("grad", grad, paths)
        check_data_parallel(theta, direction + (raw or ()), None if paper and not named else axes)
        callables: dict[str, Any] = {}
        if paper:
            loss = Loss(bound(value_fn, extra_args), whole_model(params, all_params), paths, axes)

            def gradient(point: Leaves) -> Leaves:
                at_theta = all(a is b for a, b in zip(point, theta, strict=True))
                return raw if raw is not None and at_theta else loss.gradient(point)

            exact = exact_products and core.tuner is not None
            callables = {"grad": gradient, "hvp": loss.products(theta) if exact else None}
        needs_products = paper and core.tuner is not None

        scales = {"multiplier": multiplier, "weight_decay": weight_decay}
        scales = {name: scales_now(name, x, params, paths, core) for name, x in scales.items()}
        with core_numerics():
            target, core, used = asdm2core.step(
                theta,
                core,
                settings,
                **callables,
                gradient=direction,
                backend=backend_for(theta, normalizes_once=not needs_products),
                **scales,
            )
        moves, core = _moves(theta, target, core)
        core = in_place(core, theta, moves)
        still = jax.tree.map(_no_update, params)
        updates = replaced(still, dict(zip(paths, moves, strict=True)))
        return updates, wrap(core, used, settings, params, selected)

    return optax.GradientTransformationExtraArgs(init, update)


def _moves(theta: Leaves, target: Leaves, core: State) -> tuple[Leaves, State]:
    """The updates that lead to `target`. Adding a narrow one can miss; the residual keeps that."""
    moves, residuals = [], []
    for before, after, residual in zip(theta, target, core.residual, strict=True):
        if residual is None:
            moves.append(after - before)
        else:
            narrow, wide = before.dtype, residual.dtype
            start, goal = before.astype(wide), after.astype(wide)
            moves.append(astype(goal - start, narrow))
            reached = astype(start + moves[-1].astype(wide), narrow)
            residual = residual + (goal - reached.astype(wide))
        residuals.append(residual)
    return tuple(moves), core._replace(residual=tuple(residuals))


def _no_update(leaf: Any) -> Any:
    """Zeros for an array. For a leaf such as an Equinox activation, None leaves it alone."""
    return jnp.zeros_like(leaf) if hasattr(leaf, "dtype") or isinstance(leaf, Real) else None


def _check_call(state: Any, params: Tree) -> None:
    if not isinstance(state, ASDM2State):
        raise TypeError(
            f"state is a {type(state).__name__}. Call update(grads, state, params) "
            "with the state that init or the last update gave."
        )
    if params is None:
        raise TypeError("params is missing. Call update(grads, state, params).")


def _check_selection(paths: list[Path], stored: list[Path]) -> None:
    if paths != stored:
        raise ValueError(
            f"The leaves to train are not those that went to init: {set(paths) ^ set(stored)} "
            "differ. After changing the model or trainable, call init for a new state."
        )


def _outline(state: ASDM2State, placeholder: Tree) -> ASDM2State:
    """The placeholder for each vector, and one leaf for parts whose structure depends on shapes."""
    leaf: Any = 0
    core = map_state(state.core, lambda _: (placeholder,), lambda _: leaf)
    return state._replace(core=core._replace(residual=leaf))
