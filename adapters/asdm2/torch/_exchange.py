"""Between a saved run and the checkpoint that the other adapters read."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from asdm2core import Config, export_state

from .._exchange import read
from ._packing import Groups, real
from ._run import Run, is_preset
from ._saving import Saved, joined, save, split
from ._shards import is_sharded


def named(run: Run, groups: Groups, module: nn.Module | None) -> dict[str, Tensor]:
    """The trained parameters, as `dict(module.named_parameters())` or else a list would be."""
    trained = set(run.packing.params)
    params = dict.fromkeys(p for group in groups for p in group["params"] if p in trained)
    if any(map(is_sharded, params)):
        raise ValueError(
            "A sharded run cannot move to or from another library. Load its state_dict beside a "
            "model that is not sharded, and move that run."
        )
    known = {p: name for name, p in module.named_parameters()} if module else {}
    return {f"theta[{known.get(p, i)!r}]": p for i, p in enumerate(params)}


def exported(run: Run, params: Mapping[str, Tensor]) -> dict[str, Any]:
    saved, views = save(run), run.packing.views(run.theta())
    shared, weights = saved.shared, dict(zip(run.packing.params, views, strict=True))
    state = joined(saved, list(params.values()), Config(**shared["config"]))
    theta = {name: weights[p] for name, p in params.items()}
    return {name: shared[name] for name in ("format", "config", "frozen")} | {
        "state": {name: _on_host(x) for name, x in state.items()},
        "theta": {name: _on_host(x) for name, x in theta.items()},
    }


def imported(checkpoint: Mapping[str, Any], params: Mapping[str, Tensor], average: bool) -> Saved:
    likes = {name: torch.empty_like(real(p), device="cpu") for name, p in params.items()}
    theta, state, config = read(checkpoint, likes)
    shared = export_state(state, config) | {"holds_average": average and is_preset(config)}
    saved = split(shared, list(params.values()), config)
    for param, value in zip(params.values(), theta, strict=True):
        saved.tensors[param] |= {"theta": value, "reached": torch.tensor(True)}
    return saved


def _on_host(value: Any) -> Any:
    """NumPy has no bfloat16."""
    if not isinstance(value, Tensor):
        return value
    return value.to("cpu", torch.promote_types(value.dtype, torch.float32), copy=True).numpy()
