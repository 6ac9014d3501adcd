"""Opening a state_dict of format 3."""

from typing import Any

import torch

from asdm2core import Config
from asdm2core._backend import complete
from asdm2core._checkpoint import FORMAT
from asdm2core._format3 import upgraded

from ._saving import Saved, split
from ._shards import whole

_FACTORS = "covariances", "roots"


def current(saved: Saved) -> Saved:
    """The core converts the numbers, the factors and the default's state. The rest stays."""
    shared, tensors = saved
    if shared["format"] == FORMAT:
        return saved
    default = shared["config"]["tuner"] != "hypergradient"
    if any({"theta", "phi", "share"} - set(own) for own in tensors.values()):
        raise ValueError("The state_dict is damaged: a parameter lacks 'theta', 'phi' or 'share'.")
    theta = tuple(whole(own["theta"]).cpu() for own in tensors.values())
    entries: dict[str, Any] = dict(shared["state"])
    entries["shares"] = torch.stack([whole(own["share"]).cpu() for own in tensors.values()])
    for kind in _FACTORS:
        names = [f"factors_{kind}_{side}" for side in (0, 1)]
        stacks = [own[name] for own in tensors.values() for name in names if name in own]
        entries |= {f"factors.{kind}.{i}": x for i, x in enumerate(stacks)}
    for i, own in enumerate(tensors.values() if default else ()):
        entries |= {f"{x}.{i}": whole(own[x]).cpu() for x in ("phi", "residual") if x in own}
    # An "lr" was a multiplier, whose peak was meant to be 1.
    peak = 1.0 if shared["state"]["calls"] else 0.0
    shared = upgraded(shared | {"state": entries, "peak": peak}, theta, complete(None, theta))
    new = split(shared, list(tensors), Config(**shared["config"]), sharded=False)
    gone = ("m", "phi", "theta", "reached") if default else ()
    for param, own in tensors.items():
        kept = (name for name in own if name not in gone and not name.startswith("factors"))
        new.tensors[param].update({name: own[name] for name in kept})
    return new
