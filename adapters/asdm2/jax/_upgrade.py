"""Opening a state that Orbax saved as it was, under a version whose state had another form."""

from collections.abc import Mapping
from typing import Any

import jax

from asdm2core import Config

from ._checkpoint import import_state
from ._trees import Tree

# Format 3 kept its scalars in two arrays, in this order. Its default's tuner is not carried over.
_WHOLE = "calls starting t gauge.outliers"
_REAL = (
    "gauge.unit gauge.peak settings.step_size settings.momentum settings.discount "
    "settings.averaging settings.trend factors.seen"
)
_PAPER = "alpha eta nu mean_q_beta2 mean_q_lambda2 mean_q_mu2 mean_g2 mean_m2"


def upgrade_state(
    restored: Mapping[str, Any], config: Mapping[str, Any], params: Tree, state: Any = None
) -> tuple[Any, Config]:
    """Today's state and configuration, from a state of format 3 that Orbax saved.

    Args:
        restored: ASDM2's state as Orbax restores it with no target: nested dicts and lists.
        config: The `dataclasses.asdict` of the `Config` that it was saved with.
        params: θ as it was saved, in the containers that training uses.
        state: For a chain or frozen leaves, a state from `init`, as in `import_state`.
    """
    if not (isinstance(restored, Mapping) and {"parts", "scalars"} == set(restored)):
        raise ValueError(
            "restored is not a state of ASDM2. Pass the dict with 'parts' and 'scalars' that Orbax "
            "gives with no target; in a chain's state it is one of the members."
        )
    core, real, whole = restored["parts"]["core"], _REAL.split(), _WHOLE.split()
    tuner = core["tuner"]
    vectors = {name: core[name] for name in ("m", "phi", "mean_square", "residual")}
    if tuner and "u" in tuner:
        real += [f"tuner.{name}" for name in _PAPER.split()]
        whole.append("tuner.started")
        vectors["tuner.u"] = tuner["u"]
        for by in ("by_step_size", "by_momentum"):
            vectors |= {f"tuner.{by}.{name}": vector for name, vector in tuner[by].items()}

    entries = {"shares": core["shares"]}
    for names, kind in ((real, "real"), (whole, "whole")):
        entries |= zip(names, restored["scalars"][kind].tolist(), strict=False)
    for kind in ("covariances", "roots"):
        entries |= {f"factors.{kind}.{i}": x for i, x in enumerate(core["factors"][kind] or ())}
    saved = _by_name(core["phi"][0])
    order = [path for path in _by_name(params) if path in saved]
    for name, vector in vectors.items():
        leaves = _by_name(vector[0]) if vector else {}
        entries |= {f"{name}.{i}": leaves[path] for i, path in enumerate(order) if path in leaves}
    exported = {"format": 3, "config": config, "frozen": not tuner, "state": entries}
    return import_state(exported, params, state)


def _by_name(tree: Tree) -> dict[str, Any]:
    """Orbax turns named tuples and dataclasses into dicts, so only the names on a path agree."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}
