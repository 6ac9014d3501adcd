"""Laying many tensors end to end in a few flat leaves, so that a step takes few operations.

A layout lists the shapes in each leaf; pass it to the core as `Backend(layout=...)`. Neighbours
of one shape are whitened as a stack, so it pays to sort tensors by shape.
"""

import math
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from ._blocks import runs_of
from ._compat import Array, Layout, Vector, array_namespace
from ._config import Config
from ._segments import stacks
from ._state import State
from .tuners.hypergradient import Hypergradients, Sensitivity
from .tuners.slope import Slopes


def pack(tensors: Sequence[Array], layout: Layout) -> Vector:
    """One new flat array for each leaf of the layout."""
    xp, remaining = array_namespace(tensors[0]), iter(tensors)
    return tuple(xp.concat(list(islice(remaining, len(leaf))), axis=None) for leaf in layout)


def unpack(leaves: Sequence[Array], layout: Layout) -> Vector:
    """The tensors in packed leaves, as views where the library has them."""
    xp, tensors = array_namespace(leaves[0]), []
    for leaf, shapes in zip(leaves, layout, strict=True):
        flat, start = xp.reshape(leaf, (-1,)), 0
        for count, shape in stacks(tuple(shapes)):
            stop = start + count * math.prod(shape)
            if count > 8 and shape:  # one call for many; 0-d arrays might come out as scalars
                tensors += xp.unstack(xp.reshape(flat[start:stop], (count, *shape)))
            else:
                size = math.prod(shape)
                cuts = (flat[start + i * size : start + (i + 1) * size] for i in range(count))
                tensors += [xp.reshape(cut, shape) for cut in cuts]
            start = stop
    return tuple(tensors)


def unpack_state(state: State, config: Config, layout: Layout, shards: Layout = ()) -> State:
    """The state that the same run would have with each tensor as a leaf of its own.

    Where θ is sharded, `layout` has the whole shapes and `shards` those that this process holds.
    """

    def vector(leaves: Vector) -> Vector:
        return tuple(
            tensor
            for leaf, shapes in zip(leaves, shards or layout, strict=True)
            for tensor in ((None,) * len(shapes) if leaf is None else unpack([leaf], (shapes,)))
        )

    def factors(packed: Vector) -> Vector:
        remaining, result = iter(packed), []
        for run in (run for leaf in runs_of(layout, config) for run in leaf):
            sides = [next(remaining) for _ in run.factor_shapes()]
            for i in range(run.tensors):
                for side in sides:
                    blocks = side.shape[0] // run.tensors
                    result.append(side[i * blocks : (i + 1) * blocks, ...])
        return tuple(result)

    return map_state(state, vector, factors)


def pack_state(state: State, config: Config, layout: Layout, shards: Layout = ()) -> State:
    """The inverse of `unpack_state`."""
    xp = array_namespace(state.t)

    def vector(tensors: Vector) -> Vector:
        remaining = iter(tensors)
        groups = [([next(remaining) for _ in shapes], shapes) for shapes in shards or layout]
        return tuple(None if g[0] is None else pack(g, (shapes,))[0] for g, shapes in groups)

    def factors(single: Vector) -> Vector:
        remaining, result = iter(single), []
        for run in (run for leaf in runs_of(layout, config) for run in leaf):
            tensors = [[next(remaining) for _ in run.factor_shapes()] for _ in range(run.tensors)]
            result += [xp.concat(list(side)) for side in zip(*tensors, strict=True)]
        return tuple(result)

    return map_state(state, vector, factors)


def map_state(
    state: State, vector: Callable[[Vector], Vector], stacks: Callable[[Vector], Vector]
) -> State:
    """Apply `vector` to each field that is shaped like θ, and `stacks` to the matrix factors."""
    tuner: Any = state.tuner
    if isinstance(tuner, Hypergradients):
        tuner = tuner._replace(
            by_step_size=Sensitivity(*map(vector, tuner.by_step_size)),
            by_momentum=Sensitivity(*map(vector, tuner.by_momentum)),
            u=vector(tuner.u),
        )
    elif isinstance(tuner, Slopes):
        tuner = tuner._replace(start=vector(tuner.start))
    factors = state.factors
    return state._replace(
        m=state.m and vector(state.m),
        phi=state.phi and vector(state.phi),
        average=state.average and state.average._replace(point=vector(state.average.point)),
        mean_square=state.mean_square and vector(state.mean_square),
        residual=vector(state.residual),
        factors=factors._replace(
            covariances=stacks(factors.covariances), roots=stacks(factors.roots)
        ),
        tuner=tuner,
    )
