"""A saved run in the form of an `Optimizer.state_dict`, and back."""

import json
from typing import Any

from torch import Tensor

from asdm2core._checkpoint import checked

from ._saving import Saved
from ._upgrade import current
from ._weights import Groups

# Distributed checkpoints keep only "state" and "param_groups", and load only the keys that a new
# optimizer has. The shared numbers therefore travel as one string in the first group.
KEY = "asdm2"
_MISFIT = "Load it into an optimizer made as the one that saved it, for the same model."


def written(state_dict: dict[str, Any], groups: Groups, saved: Saved) -> dict[str, Any]:
    """Add the run to what the base class has written."""
    state_dict["state"] = {
        key: saved.tensors[param]
        for key, param in _keyed(state_dict, groups).items()
        if param in saved.tensors
    }
    state_dict["param_groups"][0][KEY] = json.dumps(saved.shared, default=Tensor.item)
    return state_dict


def read(state_dict: dict[str, Any], groups: Groups) -> tuple[Saved, dict[str, Any]]:
    """The run, and what is left for the base class, which would cast tensors to the weights'."""
    saved_groups = state_dict.get("param_groups") or [{}]
    if KEY not in saved_groups[0]:
        raise ValueError(
            "This is not the state_dict of an ASDM2 optimizer. To switch from another optimizer, "
            "load only the model's weights."
        )
    sizes, ours = ([len(group["params"]) for group in x] for x in (saved_groups, groups))
    if sizes != ours:
        raise ValueError(
            f"The state_dict has groups of {sizes} parameters, and this optimizer of {ours}. "
            f"{_MISFIT}"
        )
    first = dict(saved_groups[0])
    shared = checked(json.loads(first.pop(KEY)))
    state = state_dict["state"]
    tensors = {p: state[key] for key, p in _keyed(state_dict, groups).items() if key in state}
    if shared["state"]["calls"]:
        for param, own in tensors.items():
            _check(param, own)
    rest = {"state": {}, "param_groups": [first, *saved_groups[1:]]}
    return current(Saved(shared, tensors)), rest


def _keyed(state_dict: dict[str, Any], groups: Groups) -> dict[Any, Tensor]:
    keys, params = (
        [x for group in each for x in group["params"]]
        for each in (state_dict["param_groups"], groups)
    )
    return dict(zip(keys, params, strict=True))


def _check(param: Tensor, own: dict[str, Tensor]) -> None:
    if missing := {"theta", "reached", "share", "phi"} - set(own):
        raise ValueError(f"The state_dict is damaged: a parameter has no {sorted(missing)}.")
    if own["theta"].shape != param.shape:
        raise ValueError(
            f"The state_dict is for a parameter of shape {tuple(own['theta'].shape)}, where the "
            f"optimizer has one of shape {tuple(param.shape)}. {_MISFIT}"
        )
