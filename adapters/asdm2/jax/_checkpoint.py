"""The state in the format that all adapters share, with its configuration."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import asdm2core
from asdm2core import Config

from .._exchange import read
from ._backend import backend_for, core_numerics
from ._state import ASDM2State, find, fingerprint, map_ours, paths_of, unwrap, wrap
from ._trees import Leaves, Path, Tree, pick, trained


def export_state(state: Any, config: Config, params: Tree = None) -> dict[str, Any]:
    """ASDM2's part of `state` as NumPy arrays and numbers, with the `config` that it was made with.

    Vectors follow the order of `jax.tree.leaves(params)`. Save `params` too, not their average.
    Given here, they go into the result, which another library can then take over.
    """
    ours = find(state)
    exported = asdm2core.export_state(unwrap(ours), config)
    if jax.tree.leaves(ours.config)[0] != fingerprint(config):
        raise ValueError(
            "config is not the one that this run uses, so it would resume with other settings. "
            "Pass the Config that went to optimizer."
        )
    if params is not None:
        exported["theta"] = _named(_trained_in(ours, params))
    # Copies on the host outlive the donation of the state to the next step.
    return dict(_on_host(exported))


def import_state(
    exported: Mapping[str, Any], params: Tree, state: Any = None
) -> tuple[Any, Config]:
    """The state, on the devices of `params`, and the configuration to pass to `optimizer`.

    Args:
        exported: From any adapter. If it holds θ, arrays are matched by name, and else by order.
        params: θ as it was saved, not its average.
        state: For a chain or frozen leaves, a state from `init`. A copy of it comes back with
            ASDM2's part replaced.
    """
    theta = trained(params, None) if state is None else _trained_in(find(state), params)
    leaves, exported = tuple(theta.values()), _on_host(exported)
    with core_numerics():
        if isinstance(exported, Mapping) and "theta" in exported:
            saved, core, config = read(exported, _named(theta), backend_for)
            _check_same(theta, saved)
        else:
            core, config = asdm2core.import_state(exported, leaves, backend=backend_for(leaves))
    ours = wrap(core, None, config, params, theta)
    return ours if state is None else map_ours(lambda _: ours, state), config


def _trained_in(ours: ASDM2State, params: Tree) -> dict[Path, jax.Array]:
    paths = paths_of(ours)
    return dict(zip(paths, pick("params", params, paths), strict=True))


def _named(theta: Mapping[Path, jax.Array]) -> dict[str, jax.Array]:
    return {f"theta{path}": x for path, x in theta.items()}


def _check_same(theta: Mapping[Path, jax.Array], saved: Leaves) -> None:
    for (path, x), y in zip(theta.items(), saved, strict=True):
        if not jnp.array_equal(x, y):
            raise ValueError(
                f"params{path} differs from the θ that the state was saved with. Resume from the "
                "values under 'theta' in the checkpoint, and not from their average."
            )


def _on_host(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _on_host(item) for name, item in value.items()}
    return np.array(value) if isinstance(value, jax.Array) else value
