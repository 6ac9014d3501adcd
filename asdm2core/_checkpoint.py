"""State as plain arrays and numbers, which any backend can resume from."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from typing import Any

from ._backend import Backend, complete
from ._checks import check_config, leaves_of
from ._compat import Array, Namespace, array_namespace, device, is_array_api_obj, is_numpy_array
from ._config import Config
from ._scalars import rebuild
from ._state import State, check_stages, init

FORMAT = 3


def export_state(state: State, config: Config) -> dict[str, Any]:
    """A dict of the `format`, the `config`, whether the run is `frozen`, and its `state`.

    `state` maps names to Python numbers and to arrays of the state's library. θ is not in it:
    save that too, and not θ̄ in its place. A packed state goes through `unpack_state` first.
    """
    check_config(config)
    check_stages(state, config)
    xp, entries = array_namespace(state.t), {}

    def record(name: str, value: Any) -> Any:
        entries[name] = _number(xp, value) if _is_scalar(name) else value

    _map_named(record, state)
    return {
        "format": FORMAT,
        "config": asdict(config),
        "frozen": state.tuner is None,
        "state": entries,
    }


def import_state(
    exported: Mapping[str, Any], theta: Any, *, backend: Backend | None = None
) -> tuple[State, Config]:
    """The state, on θ's library and device, and the configuration that it was saved with.

    Go on with that configuration, whatever `Config()` has since become. Anything that does not
    fit θ raises `ValueError`.
    """
    exported = checked(exported)
    config, entries = Config(**exported["config"]), dict(exported["state"])
    backend = complete(backend, leaves_of(theta))
    xp, template = backend.xp, init(theta, config, backend=backend)
    if exported["frozen"]:
        template = template._replace(tuner=None)
    # What rounding took from a narrow θ is zero in a state that was saved beside a wide one.
    for i, residual in enumerate(template.residual):
        if residual is not None:
            entries.setdefault(f"residual.{i}", residual)
        else:
            entries.pop(f"residual.{i}", None)

    def restore(name: str, like: Any) -> Any:
        if name not in entries:
            raise ValueError(f"The checkpoint has no {name!r}. {_MISFIT}")
        with backend.quiet():
            return converted(xp, name, entries.pop(name), like)

    state: State = _map_named(restore, template)
    if entries:
        raise ValueError(f"The checkpoint has a {next(iter(entries))!r} too many. {_MISFIT}")
    return state, config


_MISFIT = "It is damaged or was saved for other parameters: load it into the model that it is from."


def checked(exported: Any) -> dict[str, Any]:
    """A checkpoint whose envelope is whole and of a format that this version reads."""
    if not isinstance(exported, Mapping) or "format" not in exported:
        raise ValueError("This is not an ASDM2 checkpoint. Pass the dict that export_state gave.")
    if exported["format"] != FORMAT:
        raise ValueError(
            f"The checkpoint has format {exported['format']!r}, and this version reads "
            f"format {FORMAT}. Upgrade asdm2 for a higher one; CHANGELOG.md converts a lower one."
        )
    if missing := {"config", "frozen", "state"} - set(exported):
        raise ValueError(f"The checkpoint is damaged: it has no {sorted(missing)}.")
    if not all(isinstance(exported[part], Mapping) for part in ("config", "state")):
        raise ValueError("The checkpoint is damaged: its config and its state must be dicts.")
    # A missing setting must not be filled in from a default that may have changed.
    if odd := set(exported["config"]) ^ {field.name for field in fields(Config)}:
        raise ValueError(
            f"The checkpoint's config lacks or adds the settings {sorted(odd)}. It is damaged, or "
            "from a newer version: upgrade asdm2."
        )
    return dict(exported)


def _map_named(function: Callable[[str, Any], Any], tree: Any, path: str = "") -> Any:
    """Map over the arrays and numbers of nested tuples, which get names like "gauge.unit"."""
    if tree is None:
        return None
    if not isinstance(tree, tuple):
        return function(path[1:], tree)
    names = getattr(tree, "_fields", range(len(tree)))
    pairs = zip(names, tree, strict=True)
    return rebuild(tree, [_map_named(function, item, f"{path}.{name}") for name, item in pairs])


def _is_scalar(name: str) -> bool:
    return name != "shares" and not name.rpartition(".")[2].isdigit()


def _number(xp: Namespace, value: Any) -> bool | int | float:
    if isinstance(value, int):
        return value
    if value.dtype == xp.bool:
        return bool(value)
    return int(value) if xp.isdtype(value.dtype, "integral") else float(value)


def converted(xp: Namespace, name: str, value: Any, like: Any) -> Array:
    """A copy of a saved value on the library, device and dtype of `like`, which it must fit."""
    if value is None or isinstance(value, str):
        raise ValueError(f"The checkpoint's {name!r} is {value!r:.40}. It is damaged.")
    if isinstance(like, int):
        return type(like)(value)
    if is_array_api_obj(value) and not is_numpy_array(value) and array_namespace(value) is not xp:
        value = xp.from_dlpack(value)
    array = xp.asarray(value, dtype=like.dtype, device=device(like), copy=True)
    if array.shape != like.shape:
        raise ValueError(
            f"The checkpoint's {name!r} has shape {tuple(array.shape)}, but theta needs "
            f"{tuple(like.shape)}. {_MISFIT}"
        )
    if math.prod(array.shape) and not xp.all(xp.isfinite(array)):
        raise ValueError(
            f"The checkpoint's {name!r} is not finite in {like.dtype}. It is damaged, or needs "
            "the wider dtype that it was saved in."
        )
    return array
