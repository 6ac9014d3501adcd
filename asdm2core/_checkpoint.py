"""State as plain arrays and numbers, which any backend can resume from."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from typing import Any

from . import _format3
from ._backend import Backend, complete
from ._checks import MISFIT, check_config, converted, leaves_of
from ._compat import Namespace, array_namespace
from ._config import Config
from ._lifecycle import check_stages, init
from ._scalars import rebuild
from ._state import State

FORMAT = 4
BY_TENSOR = "shares", "average.table", "tuner.table"  # the entries that have a row for each tensor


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
    exported, backend = checked(exported), complete(backend, leaves_of(theta))
    if exported["format"] != FORMAT:
        exported = _format3.upgraded(exported, leaves_of(theta), backend)
    config, entries = Config(**exported["config"]), dict(exported["state"])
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
            raise ValueError(f"The checkpoint has no {name!r}. {MISFIT}")
        with backend.quiet():
            return converted(xp, name, entries.pop(name), like)

    state: State = _map_named(restore, template)
    if entries:
        raise ValueError(f"The checkpoint has a {next(iter(entries))!r} too many. {MISFIT}")
    return state, config


def checked(exported: Any) -> dict[str, Any]:
    """A checkpoint whose envelope is whole and of a format that this version reads."""
    if not isinstance(exported, Mapping) or "format" not in exported:
        raise ValueError("This is not an ASDM2 checkpoint. Pass the dict that export_state gave.")
    if exported["format"] not in (3, FORMAT):
        raise ValueError(
            f"The checkpoint has format {exported['format']!r}, and this version reads "
            f"3 and {FORMAT}. Upgrade asdm2 for a higher one; CHANGELOG.md converts a lower one."
        )
    if missing := {"config", "frozen", "state"} - set(exported):
        raise ValueError(f"The checkpoint is damaged: it has no {sorted(missing)}.")
    if not all(isinstance(exported[part], Mapping) for part in ("config", "state")):
        raise ValueError("The checkpoint is damaged: its config and its state must be dicts.")
    # A missing setting must not be filled in from a default that may have changed.
    names = {field.name for field in fields(Config)}
    if odd := set(exported["config"]) ^ (
        names | _format3.SETTINGS if exported["format"] == 3 else names
    ):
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
    return name not in BY_TENSOR and not name.rpartition(".")[2].isdigit()


def _number(xp: Namespace, value: Any) -> bool | int | float:
    if isinstance(value, int):
        return value
    if value.dtype == xp.bool:
        return bool(value)
    return int(value) if xp.isdtype(value.dtype, "integral") else float(value)
