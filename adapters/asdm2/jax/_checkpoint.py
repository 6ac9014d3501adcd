"""The state in the format that all adapters share, with its configuration."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

import asdm2core
from asdm2core import Config

from ._backend import backend_for, core_numerics
from ._state import find, map_ours, paths_of, unwrap, wrap
from ._trees import Tree, pick, trained


def export_state(state: Any, config: Config) -> dict[str, Any]:
    """ASDM2's part of `state` as NumPy arrays and numbers, with the `config` that it was made with.

    Vectors follow the order of `jax.tree.leaves(params)`. Save `params` too, not their average.
    """
    # Copies on the host outlive the donation of the state to the next step.
    return dict(_on_host(asdm2core.export_state(unwrap(find(state)), config)))


def import_state(
    exported: Mapping[str, Any], params: Tree, state: Any = None
) -> tuple[Any, Config]:
    """The state, on the devices of `params`, and the configuration to pass to `optimizer`.

    Args:
        exported: From the `export_state` of any adapter.
        params: The parameters that were saved with it.
        state: For a chain or frozen leaves, a state from `init`. A copy of it comes back with
            ASDM2's part replaced.
    """
    if state is None:
        theta = trained(params, None)
    else:
        paths = paths_of(find(state))
        theta = dict(zip(paths, pick("params", params, paths), strict=True))
    leaves = tuple(theta.values())
    with core_numerics():
        core, config = asdm2core.import_state(
            _on_host(exported), leaves, backend=backend_for(leaves)
        )
    ours = wrap(core, None, params, theta)
    return ours if state is None else map_ours(lambda _: ours, state), config


def _on_host(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _on_host(item) for name, item in value.items()}
    return np.array(value) if isinstance(value, jax.Array) else value
