"""A run as one dict of tensors for each parameter, and a few numbers that they share.

That is the form which `torch.optim` and distributed checkpoints know. It does not depend on the
packing, so it also carries a run over when parameters are frozen, added, cast or moved.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from asdm2core import Backend, Config, export_state, import_state, init, pack_state, unpack_state

from .._tuples import mapped
from ._packing import real
from ._run import Run
from ._shards import as_shard, cut, local

Tensors = dict[Tensor, dict[str, Tensor]]

# Our names for one row of each of the core's tables.
_ROWS = {"share": "shares", "tuner_row": "tuner.table", "average_row": "average.table"}


class Saved(NamedTuple):
    """What `export_state` gives, with its arrays moved into `tensors`."""

    shared: dict[str, Any]
    tensors: Tensors


def save(run: Run) -> Saved:
    """Views of the run's own tensors, not copies."""
    packing, config = run.packing, run.config
    state = unpack_state(run.state, config, packing.layout, packing.local_layout)
    saved = split(export_state(state, config), packing.params, config)
    run.save_weights(*saved)
    return saved


def split(
    shared: dict[str, Any], params: list[Tensor], config: Config, *, sharded: bool = True
) -> Saved:
    """Move the arrays of an exported state to the parameters that they belong to.

    They are this process's shards if the parameters are `sharded`, and else whole.
    """
    entries, tensors = shared["state"], {}
    rows = {name: entries.pop(key) for name, key in _ROWS.items() if key in entries}
    for i, names in enumerate(_names(params, config)):
        own = tensors[params[i]] = {name: values[i] for name, values in rows.items()}
        for name, exported, like_param in names:
            if (value := entries.pop(exported, None)) is not None:
                own[name] = as_shard(value, real(params[i])) if like_param and sharded else value
    return Saved(shared, tensors)


def joined(saved: Saved, params: list[Tensor], config: Config) -> dict[str, Any]:
    """The inverse: the entries of an exported state, for this process's part of `params`."""
    shared, tensors = saved
    entries = dict(shared["state"])
    for name, key in _ROWS.items():
        if all(name in tensors[p] for p in params) and not _is_dropped(shared, name):
            rows = [local(tensors[p][name]).cpu() for p in params]
            if len({row.shape for row in rows}) > 1:
                raise ValueError(f"The state_dict is damaged: one {name!r} has another shape.")
            entries[key] = torch.stack(rows)
    for param, names in zip(params, _names(params, config), strict=True):
        own = tensors[param]
        for name, exported, like_param in names:
            if name in own and not _is_dropped(shared, name):
                entries[exported] = cut(own[name], real(param)) if like_param else local(own[name])
    return entries


def restore(run: Run, saved: Saved) -> None:
    """Fill a new run. A parameter that `saved` does not know keeps its fresh state."""
    packing, shared = run.packing, saved.shared
    tensors = save(run).tensors | saved.tensors
    entries = joined(Saved(shared, tensors), packing.params, run.config)
    # Checking and packing take several copies, for which the host has more room than a GPU.
    like = [torch.zeros(x.shape, dtype=x.dtype, device="cpu") for x in packing.tensors()]
    backend = Backend(layout=tuple((shape,) for leaf in packing.layout for shape in leaf))
    state, config = import_state({**shared, "state": entries}, like, backend=backend)
    state = pack_state(state, config, packing.layout, packing.local_layout)
    run.state = mapped(lambda x: x.to(packing.device) if isinstance(x, Tensor) else x, state)
    run.restore_weights(shared, tensors)


def copied(tensors: Tensors) -> Tensors:
    return {p: {name: x.clone() for name, x in own.items()} for p, own in tensors.items()}


def _is_dropped(shared: dict[str, Any], name: str) -> bool:
    return bool(shared["frozen"]) and name.startswith("tuner")


def _names(params: list[Tensor], config: Config) -> list[list[tuple[str, str, bool]]]:
    """Each parameter's arrays: our name for one, the core's, and whether it has its shape."""
    counts: dict[str, int] = {}
    result = []
    for param in params:
        names = []
        for field, count, like_param in _fields(tuple(real(param).shape), config):
            start = counts.get(field, 0)
            counts[field] = start + count
            for i in range(count):
                name = field.replace(".", "_") + ("" if like_param else f"_{i}")
                names.append((name, f"{field}.{start + i}", like_param))
        result.append(names)
    return result


@lru_cache(maxsize=256)
def _fields(shape: tuple[int, ...], config: Config) -> list[tuple[str, int, bool]]:
    """Ask the core what it keeps for a tensor. A scalar has only the arrays shaped like θ."""
    scalar = torch.empty((), device="meta")
    alone = dict(_vectors(init(scalar, config)))
    return [
        (field, len(arrays) - len(alone[field]), bool(alone[field]))
        for field, arrays in _vectors(init([scalar.new_empty(shape), scalar], config))
    ]


def _vectors(tree: Any, path: str = "") -> Iterator[tuple[str, tuple[Any, ...]]]:
    """The plain tuples, which hold arrays by parameter, under the names that checkpoints use."""
    if hasattr(tree, "_fields"):
        for name, item in zip(tree._fields, tree, strict=True):
            yield from _vectors(item, f"{path}.{name}")
    elif isinstance(tree, tuple):
        yield path[1:], tree
