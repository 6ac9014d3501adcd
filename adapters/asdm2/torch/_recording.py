"""Recording a function of NumPy arrays as straight-line Python, in milliseconds.

On a small model most of a step's time goes to Python itself: calls, tuples and wrappers. The core
never branches on an array's value, so one recorded run of it serves for all later ones. The
replay does the same NumPy operations in the same order, and so gives the same bits.
"""

import operator
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from ._tree import flattened, mapped

_BINARY = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "pow": "**", "and": "&", "or": "|",
    "xor": "^", "mod": "%", "floordiv": "//", "matmul": "@",
    "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
}  # fmt: skip
_UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide}


class Line(NamedTuple):
    result: "Traced | None"
    template: str  # with a field for each operand
    operands: tuple[Any, ...]
    ufunc: Any  # the same operation, if it can write into one of its operands
    fresh: bool  # whether the result shares memory with no operand


class Traced:
    """Stands in for an array, whose value it carries, and notes all that is done with it."""

    __array_ufunc__ = None  # NumPy then leaves mixed operations to the reflected methods
    __hash__ = object.__hash__

    def __init__(self, lines: list[Line], value: Any) -> None:
        self.lines, self.value = lines, value
        self.shape, self.dtype, self.ndim, self.device = value.shape, value.dtype, value.ndim, "cpu"

    def __array_namespace__(self, api_version: Any = None) -> Any:
        return np

    def __bool__(self) -> bool:
        raise TypeError("A recorded function must not branch on the value of an array.")

    def __neg__(self) -> Any:
        return apply(operator.neg, (self,), "-{0}", np.negative)

    def __invert__(self) -> Any:
        return apply(operator.invert, (self,), "~{0}")

    def __getitem__(self, index: Any) -> Any:
        return apply(operator.getitem, (self, index), "{0}[{1}]")

    def __setitem__(self, index: Any, value: Any) -> None:
        """Only the replay writes. Nothing that is recorded later may read the old value."""
        self.lines.append(Line(None, "{0}[{1}] = {2}", (self, index, value), None, True))

    @property
    def mT(self) -> Any:
        return apply(operator.attrgetter("mT"), (self,), "{0}.mT")


def _define(name: str, symbol: str) -> None:
    function, template = getattr(operator, f"__{name}__"), f"{{0}} {symbol} {{1}}"
    how = template, _UFUNCS.get(name), True
    setattr(Traced, f"__{name}__", lambda a, b: apply(function, (a, b), *how))
    setattr(Traced, f"__r{name}__", lambda a, b: apply(function, (b, a), *how))


for _name, _symbol in _BINARY.items():
    _define(_name, _symbol)


def apply(
    function: Callable[..., Any],
    operands: tuple[Any, ...],
    template: str,
    ufunc: Any = None,
    fresh: bool = False,
) -> Any:
    """Compute, and note the line if an operand is traced. Otherwise the result is a constant."""
    value = function(*mapped(value_of, operands))
    traced = [x for x in flattened(operands, []) if isinstance(x, Traced)]
    if not traced:
        return value
    result = Traced(traced[0].lines, value)
    result.lines.append(Line(result, template, operands, ufunc, fresh or ufunc is not None))
    return result


def value_of(x: Any) -> Any:
    return x.value if isinstance(x, Traced) else x


def record(function: Callable[..., Any], args: tuple[Any, ...]) -> Callable[..., Any]:
    """The function, for arguments that differ from these only in the values of their arrays."""
    lines: list[Line] = []
    inputs = mapped(
        lambda x: Traced(lines, x) if isinstance(x, np.ndarray | np.generic) else x, args
    )
    return _Writer(lines, inputs, function(*inputs)).function()


class _Writer:
    """Writes the source. Temporaries are freed or reused at once, so that they stay in cache."""

    def __init__(self, lines: list[Line], inputs: tuple[Any, ...], result: Any) -> None:
        self._lines, self._inputs, self._result = lines, inputs, result
        self._names: dict[int, str] = {}
        self._constants: dict[str, Any] = {"np": np, "new": tuple.__new__}
        self._numbers = count()

    def function(self) -> Callable[..., Any]:
        lines = self._lines
        last_use = {id(x): i for i, line in enumerate(lines) for x in _traced(line.operands)}
        last_use |= {id(x): len(lines) for x in _traced((self._result,))}
        viewed = {id(x) for line in lines if not line.fresh for x in _traced(line.operands)}
        owned = {id(x.result) for x in lines if x.fresh} - viewed

        body = [f"{self._pattern(self._inputs)} = args"]
        for i, line in enumerate(lines):
            dying = {id(x): x for x in _traced(line.operands) if x.ndim and last_use[id(x)] == i}
            spare = [
                x
                for key, x in dying.items()
                if line.ufunc and key in owned and _alike(x, line.result)
            ]
            operands = [self._source(x) for x in line.operands]
            if spare:
                source = (
                    f"{self._source(line.ufunc)}({', '.join(operands)}, {self._source(spare[0])})"
                )
            else:
                source = line.template.format(*operands)
            body.append(
                source if line.result is None else f"{self._source(line.result)} = {source}"
            )
            body += [f"del {self._source(x)}" for x in dying.values()]
        body.append(f"return {self._source(self._result)}")
        exec("def replay(*args):\n    " + "\n    ".join(body), self._constants)
        replay: Callable[..., Any] = self._constants["replay"]
        return replay

    def _pattern(self, x: Any) -> str:
        if not _traced((x,)):
            return "_"
        if isinstance(x, tuple):
            return f"({', '.join(map(self._pattern, x))},)"
        return self._source(x)

    def _source(self, x: Any) -> str:
        if isinstance(x, Traced):
            return self._names.setdefault(id(x), f"v{len(self._names)}")
        if isinstance(x, tuple) and _traced(x):
            items = f"({', '.join(map(self._source, x))},)"
            return items if type(x) is tuple else f"new({self._source(type(x))}, {items})"
        name = f"c{next(self._numbers)}"
        self._constants[name] = x
        return name


def _traced(tree: tuple[Any, ...]) -> list[Traced]:
    return [x for x in flattened(tree, []) if isinstance(x, Traced)]


def _alike(a: Traced, b: Any) -> bool:
    """Whether b could be written over a, and be laid out as it would be otherwise."""
    return bool((a.shape, a.dtype, a.value.strides) == (b.shape, b.dtype, b.value.strides))
