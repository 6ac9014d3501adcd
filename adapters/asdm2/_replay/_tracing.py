"""Stand-ins for arrays, which hold no values and note what is done with them."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from .._tuples import flattened, mapped

Shape = tuple[int, ...]

COPY = "{out}[...] = {0}"
_TESTS = {
    "~{0}": "np.False_ if {0} else np.True_",
    "{0} & {1}": "np.True_ if {0} and {1} else np.False_",
    "{0} | {1}": "np.True_ if {0} or {1} else np.False_",
}


class Kind(Enum):
    INPUT = auto()
    CALL = auto()  # takes whole arrays, and may give a view of one
    MAP = auto()  # works entry by entry on scalars and arrays of its own shape, into `{out}`
    FOLD = auto()  # takes a chunk into the scalar `{out}`, which starts as its last operand


@dataclass(eq=False)
class Node:
    """An operation and the form of its result."""

    kind: Kind
    shape: Shape
    dtype: Any
    template: str = ""  # its source, with a field for each operand
    operands: tuple[Any, ...] = ()
    target: "Node | None" = None  # the input over which it writes
    copies: bool = False  # a call that is known to give no view

    @cached_property
    def inputs(self) -> list["Node"]:
        return nodes_in(self.operands)


def nodes_in(tree: tuple[Any, ...]) -> list[Node]:
    return [x for x in flattened(tree, []) if isinstance(x, Node)]


class Tape:
    """The operations of one trace, in order."""

    def __init__(self) -> None:
        self.nodes: dict[Any, Node] = {}

    def add(self, node: Node) -> Node:
        """The node, or an earlier one that computes the same."""
        operands = mapped(
            lambda x: id(x) if isinstance(x, Node | np.ndarray) else repr(x), node.operands
        )
        unique = node.kind is Kind.INPUT or node.target
        return self.nodes.setdefault(
            node if unique else (node.template, node.dtype, operands), node
        )


class Traced:
    """What the traced function gets in place of an array."""

    __array_ufunc__ = None  # NumPy then leaves mixed operations to the reflected methods

    def __init__(self, tape: Tape, node: Node) -> None:
        self.tape, self.node, self.device = tape, tape.add(node), "cpu"
        self.shape, self.dtype, self.ndim = node.shape, node.dtype, len(node.shape)

    def __array_namespace__(self, api_version: Any = None) -> Any:
        return np

    def __bool__(self) -> bool:
        raise TypeError("A recorded function must not branch on the value of an array.")

    def __neg__(self) -> Any:
        return elementwise(np.negative, self, plain="-{0}")

    def __invert__(self) -> Any:
        return elementwise(np.invert, self, plain=_logic("~{0}", self))

    def __getitem__(self, index: Any) -> Any:
        return apply(operator.getitem, "{0}[{1}]", self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        """Overwrite an input. Nothing that is recorded later may read it."""
        if index is not ... or self.node.kind is not Kind.INPUT:
            raise TypeError("A recorded function may only overwrite the whole of an argument.")
        node = Node(Kind.MAP, self.shape, self.dtype, COPY, (node_of(value),), self.node)
        self.tape.add(node)

    @property
    def mT(self) -> Any:
        return apply(operator.attrgetter("mT"), "{0}.mT", self)


def node_of(x: Any) -> Any:
    return x.node if isinstance(x, Traced) else x


def is_traced(*operands: Any) -> bool:
    return any(isinstance(x, Traced) for x in flattened(operands, []))


def placeholder(x: Any) -> Any:
    """An array of a stand-in's shape and dtype that takes no memory."""
    return _ones(x.shape, x.dtype) if isinstance(x, Traced) else x


@lru_cache(maxsize=256)
def _ones(shape: Shape, dtype: Any) -> Any:
    return np.broadcast_to(np.ones((), dtype), shape)[()]


def note(kind: Kind, shape: Shape, dtype: Any, template: str, *operands: Any) -> Traced:
    tape = next(x.tape for x in flattened(operands, []) if isinstance(x, Traced))
    return Traced(tape, Node(kind, shape, dtype, template, mapped(node_of, operands)))


def apply(function: Callable[..., Any], template: str, *operands: Any) -> Any:
    """Note an operation on whole arrays. Without a stand-in among them, it is simply done."""
    like = function(*mapped(placeholder, operands))
    if not is_traced(operands):
        return like
    return note(Kind.CALL, like.shape, like.dtype, template, *operands)


def call(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """`apply`, for any function."""
    function = partial(function, **options) if options else function
    args = tuple(tuple(x) if isinstance(x, list) else x for x in args)
    return apply(lambda f, *xs: f(*xs), f"{{0}}({_fields(1, len(args))})", function, *args)


def chunkable(*operands: Any) -> Shape:
    """The shape that all arrays among the operands have, or () if there is no such one."""
    shapes = {np.shape(placeholder(x)) for x in operands} - {()}
    return shapes.pop() if len(shapes) == 1 else ()


def dtype_of(function: Callable[..., Any], *operands: Any) -> Any:
    """That of an elementwise function's result."""
    return function(*(x.dtype.type(1) if hasattr(x, "dtype") else x for x in operands)).dtype


def elementwise(ufunc: np.ufunc, *operands: Any, plain: str = "") -> Any:
    """`plain` is the same as an operator, which is many times faster on scalars."""
    if not is_traced(operands):
        return ufunc(*operands)
    start = f"np.{ufunc.__name__}({_fields(0, len(operands))}"
    if shape := chunkable(*operands):
        return note(Kind.MAP, shape, dtype_of(ufunc, *operands), start + ", {out})", *operands)
    return apply(ufunc, plain or start + ")", *operands)


def matmul(a: Any, b: Any, function: Callable[..., Any] = np.matmul) -> Any:
    """For stacks of matrices."""
    if not is_traced(a, b):
        return function(a, b)
    shape = *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]
    dtype = dtype_of(np.multiply, a, b)
    return no_view(note(Kind.CALL, shape, dtype, "{0}({1}, {2})", function, a, b))


def no_view(result: Any) -> Any:
    """Note that a call's result has memory of its own."""
    if isinstance(result, Traced):
        result.node.copies = True
    return result


def _fields(first: int, count: int) -> str:
    return ", ".join(f"{{{first + i}}}" for i in range(count))


def _logic(template: str, *operands: Any) -> str:
    """NumPy's truth values take microseconds over an operator, and none over a test."""
    truths = all(
        np.shape(x) == () and np.result_type(x) == np.bool_ for x in map(placeholder, operands)
    )
    return _TESTS.get(template, template) if truths else template


def _binary(ufunc: np.ufunc, symbol: str, a: Any, b: Any) -> Any:
    if ufunc is np.power and isinstance(b, int) and b == 2 and a.ndim:
        return a * a
    return elementwise(ufunc, a, b, plain=_logic(f"{{0}} {symbol} {{1}}", a, b))


def _define(name: str, symbol: str, ufunc: np.ufunc) -> None:
    setattr(Traced, f"__{name}__", lambda a, b: _binary(ufunc, symbol, a, b))
    setattr(Traced, f"__r{name}__", lambda a, b: _binary(ufunc, symbol, b, a))


for _operator in (
    ("add", "+", np.add), ("sub", "-", np.subtract), ("mul", "*", np.multiply),
    ("truediv", "/", np.divide), ("pow", "**", np.power), ("mod", "%", np.remainder),
    ("floordiv", "//", np.floor_divide), ("and", "&", np.bitwise_and), ("or", "|", np.bitwise_or),
    ("xor", "^", np.bitwise_xor), ("lt", "<", np.less), ("le", "<=", np.less_equal),
    ("gt", ">", np.greater), ("ge", ">=", np.greater_equal), ("eq", "==", np.equal),
    ("ne", "!=", np.not_equal),
):  # fmt: skip
    _define(*_operator)
