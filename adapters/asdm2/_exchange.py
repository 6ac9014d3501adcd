"""The checkpoint that all adapters read: what `export_state` gives, and θ by name under "theta".

The arrays of the state follow the order of those names, which differs between libraries.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

from asdm2core import Backend, Config, State, import_state, map_state
from asdm2core._backend import complete
from asdm2core._blocks import runs_of
from asdm2core._checkpoint import checked
from asdm2core._checks import converted
from asdm2core._compat import Array, Shape, Vector, array_namespace, device
from asdm2core.tuners.slope import Slopes


def read(
    checkpoint: Mapping[str, Any],
    likes: Mapping[str, Array],
    backend_for: Callable[[Vector], Backend | None] = lambda _: None,
) -> tuple[Vector, State, Config]:
    """θ, the state and the configuration, with the order, library and dtypes of `likes`."""
    saved = checked(checkpoint).get("theta")
    if not isinstance(saved, Mapping):
        raise ValueError(
            "The checkpoint has no 'theta'. Pass the dict that state_dict gave, or in JAX "
            "export_state(state, config, params)."
        )
    if odd := sorted(set(saved) ^ set(likes)):
        raise ValueError(
            f"{odd[0]} is in only one of the checkpoint and this optimizer. Use parameters like "
            "those that were saved. If only their names differ, rename the keys of "
            f"checkpoint['theta'], in their order, to such as {next(iter(likes))}."
        )
    leaves = tuple(likes.values())
    xp = complete(backend_for(leaves), leaves).xp
    theta = {name: converted(xp, name, value, likes[name]) for name, value in saved.items()}
    leaves = tuple(theta.values())
    state, config = import_state(checkpoint, leaves, backend=backend_for(leaves))
    places = {name: i for i, name in enumerate(theta)}
    order = [places[name] for name in likes]
    state = reordered(state, config, [tuple(x.shape) for x in leaves], order)
    return tuple(leaves[i] for i in order), state, config


def reordered(state: State, config: Config, shapes: Sequence[Shape], order: list[int]) -> State:
    """Leaves `order[0]`, `order[1]` and so on of a state whose leaves have `shapes`."""
    runs = runs_of(tuple((shape,) for shape in shapes), config)
    edges = [0, *accumulate(len(run.factor_shapes()) for (run,) in runs)]
    xp = array_namespace(state.shares)
    rows = xp.asarray(order, device=device(state.shares))
    if isinstance(tuner := state.tuner, Slopes):
        tuner = tuner._replace(table=xp.take(tuner.table, rows, axis=0))
    if average := state.average:
        average = average._replace(table=xp.take(average.table, rows, axis=0))
    return map_state(
        state._replace(shares=xp.take(state.shares, rows), tuner=tuner, average=average),
        lambda leaves: tuple(leaves[i] for i in order),
        lambda stacks: stacks and tuple(x for i in order for x in stacks[edges[i] : edges[i + 1]]),
    )
