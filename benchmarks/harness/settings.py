"""Named settings of ASDM2, as they are written on the command line."""

import ast
import dataclasses
import hashlib
import importlib.util
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from asdm2core import Config, _normalizer, _whitening
from asdm2core.tuners import slope

Constants = tuple[tuple[str, float], ...]

DEFAULT = "default"
_BASES: dict[str, Callable[[], Config]] = {
    DEFAULT: Config,
    "paper-b": partial(Config.paper, "b"),
    "paper-n": partial(Config.paper, "n"),
}
CONSTANTS = {
    name: module
    for module in (slope, _normalizer, _whitening)
    for name, value in vars(module).items()
    if name[0].isupper() and name.isupper() and isinstance(value, float)
}
SYNTAX = (
    f"one of {', '.join(_BASES)}; or NAME:[BASE,]FIELD=VALUE,... to override fields of one "
    "(of the default, if BASE is left out), with Python literals as values. A FIELD in capitals "
    "is a constant of the default, such as WINDOW"
)


class Setting(NamedTuple):
    """A configuration, its name in tables, and the text that it was read from."""

    name: str
    spec: str
    config: Config
    constants: Constants = ()

    def run[T](self, work: Callable[..., T], *args: Any) -> T:
        """Call `work` with this setting's constants in the core."""
        with ExitStack() as stack:
            for name, value in self.constants:
                stack.enter_context(mock.patch.object(CONSTANTS[name], name, value))
            return work(*args)

    def version(self, framework: str) -> str:
        """Identify all that a result of this setting depends on."""
        return version(self.config, framework, self.constants)


def _value(node: ast.expr) -> Any:
    """Read a literal. A bare word is a string, which saves quoting quotes in a shell."""
    return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)


def parse(spec: str) -> Setting:
    """Read `default`, `paper-n` or `NAME:[BASE,]FIELD=VALUE,...`."""
    if spec in _BASES:
        return Setting(spec, spec, _BASES[spec]())
    name, _, overrides = spec.partition(":")
    base, _, after_base = overrides.partition(",")
    base, overrides = (base, after_base) if base in _BASES else (DEFAULT, overrides)
    if name in _BASES:
        raise ValueError(f"{name!r} names unchanged settings; give {spec!r} a name of its own.")
    try:
        call = ast.parse(f"dict({overrides})", mode="eval").body
        if not (name and isinstance(call, ast.Call) and call.keywords) or call.args:
            raise SyntaxError(overrides)
        fields = {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError) as error:
        raise ValueError(f"Cannot read the setting {spec!r}. Write {SYNTAX}.") from error
    constants = tuple((key, fields.pop(key)) for key in sorted(fields.keys() & CONSTANTS))
    known = [field.name for field in dataclasses.fields(Config)]
    if unknown := sorted(set(fields) - set(known)):
        raise ValueError(f"Config has no field {unknown[0]!r}. Its fields: {', '.join(known)}.")
    return Setting(name, spec, dataclasses.replace(_BASES[base](), **fields), constants)


def _sources(package: str) -> dict[str, bytes]:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(
            f"Cannot find {package}. Run `pip install -e .` in the repository."
        )
    root = Path(spec.origin).parent
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*.py")}


def version(config: Config, framework: str, constants: Constants = ()) -> str:
    """Hash every field of `config`, the core's source and that of the framework's adapter."""
    adapter = {
        name: text
        for name, text in _sources("asdm2").items()
        if name.startswith((framework, "_"))  # The private modules are shared by the adapters.
    }
    parts = (
        dataclasses.asdict(config),
        constants,
        sorted(_sources("asdm2core").items()),
        sorted(adapter.items()),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
