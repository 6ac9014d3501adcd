"""A saved run in the form of an `Optimizer.state_dict`, and back."""

import json
from typing import Any

from torch import Tensor

from asdm2core._checkpoint import checked

from ._packing import Groups, real
from ._saving import Saved
from ._upgrade import current

# Distributed checkpoints keep only "state" and "param_groups", and load only the keys that a new
# optimizer has. The shared numbers therefore travel as one string in the first group.
KEY = "asdm2"
_MISFIT = "Load it into an optimizer made as the one that saved it, for the same model."


def written(state_dict: dict[str, Any], groups: Groups, saved: Saved) -> dict[str, Any]:
    """Add the run to what the base class has written."""
    keyed = _keyed(state_dict, groups)
    state_dict["state"] = {k: saved.tensors[p] for k, p in keyed.items() if p in saved.tensors}
    # With these counts, a lost entry cannot pass for one that was never there.
    shared = saved.shared | {"entries": [len(saved.tensors.get(p, ())) for p in keyed.values()]}
    state_dict["param_groups"][0][KEY] = json.dumps(shared, default=Tensor.item)
    return state_dict


def read(state_dict: dict[str, Any], groups: Groups) -> tuple[Saved, dict[str, Any]]:
    """The run, and what is left for the base class, which would cast tensors to the weights'."""
    saved_groups = state_dict.get("param_groups") or [{}]
    if not saved_groups[0].get(KEY):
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
    shared, state = checked(json.loads(saved_groups[0][KEY])), state_dict.get("state", {})
    keyed = _keyed(state_dict, groups)
    if not all({"lr", "weight_decay"} <= set(group) for group in saved_groups):
        raise ValueError("The state_dict is damaged: a group has no 'lr' or no 'weight_decay'.")
    # Format 3 has no counts, and says nothing of parameters that were frozen.
    counts = shared.pop("entries", [0] * len(keyed))
    for (key, param), count in zip(keyed.items(), counts, strict=True):
        # Distributed checkpoints leave out the state of parameters that are frozen now.
        if shared["state"]["calls"] and (key in state or param.requires_grad):
            _check(key, param, state.get(key, {}), count)
    tensors = {p: state[key] for key, p in keyed.items() if key in state}
    rest = {"state": {}, "param_groups": [saved_groups[0] | {KEY: ""}, *saved_groups[1:]]}
    return current(Saved(shared, tensors)), rest


def _keyed(state_dict: dict[str, Any], groups: Groups) -> dict[Any, Tensor]:
    keys, params = (
        [x for group in each for x in group["params"]]
        for each in (state_dict["param_groups"], groups)
    )
    return dict(zip(keys, params, strict=True))


def _check(key: Any, param: Tensor, own: dict[str, Tensor], count: int) -> None:
    if len(own) < count:
        raise ValueError(
            f"The state_dict is damaged: parameter {key} has {len(own)} of its {count} entries."
        )
    for name in own.keys() & {"theta", "average_point"}:
        if own[name].shape != real(param).shape:
            raise ValueError(
                f"The state_dict is for a parameter of shape {tuple(own[name].shape)}, where the "
                f"optimizer has one of shape {tuple(param.shape)}. {_MISFIT}"
            )
