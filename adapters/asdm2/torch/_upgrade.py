"""Bringing a loaded state_dict to the form in which today's optimizer goes on from it."""

from typing import Any

import torch
from torch import Tensor

from asdm2core import Config
from asdm2core._backend import complete
from asdm2core._checkpoint import FORMAT
from asdm2core._format3 import upgraded

from ._saving import Saved, split
from ._shards import whole

_FACTORS = "covariances", "roots"


def current(saved: Saved) -> Saved:
    """The default's model holds θ. If it was saved holding θ̄, the run goes on from there."""
    shared, tensors = saved
    if shared["holds_average"] and shared["config"]["tuner"] != "hypergradient":
        settled = {p: own | _at_average(own) for p, own in tensors.items()}
        saved = Saved(shared | {"holds_average": False}, settled)
    return saved if shared["format"] == FORMAT else _from_format_3(saved)


def _at_average(own: dict[str, Tensor]) -> dict[str, Tensor]:
    theta = own["theta"]
    return {"theta": (theta - own["phi"]).to(theta.dtype), "phi": torch.zeros_like(own["phi"])}


def _from_format_3(saved: Saved) -> Saved:
    """The core converts the numbers, the factors and the tuner. Other tensors stay as they are."""
    shared, tensors = saved
    theta = tuple(whole(own["theta"]).cpu() for own in tensors.values())
    entries: dict[str, Any] = dict(shared["state"])
    entries["shares"] = torch.stack([whole(own["share"]).cpu() for own in tensors.values()])
    for kind in _FACTORS:
        names = [f"factors_{kind}_{side}" for side in (0, 1)]
        stacks = [own[name] for own in tensors.values() for name in names if name in own]
        entries |= {f"factors.{kind}.{i}": x for i, x in enumerate(stacks)}
    # An "lr" was a multiplier, whose peak was meant to be 1.
    peak = 1.0 if shared["state"]["calls"] else 0.0
    shared = upgraded(shared | {"state": entries, "peak": peak}, theta, complete(None, theta))
    new = split(shared, list(tensors), theta, Config(**shared["config"]), (), sharded=False)
    gone = "m" if shared["config"]["tuner"] == "slope" else ""
    for param, own in tensors.items():
        kept = (name for name in own if name != gone and not name.startswith("factors"))
        new.tensors[param].update({name: own[name] for name in kept})
    return new
