"""Writing a tape as a Python function."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ._loops import homes_in, in_loops
from ._tracing import Kind, Node, nodes_in

CHUNK = 2**16  # entries; with fewer, Python's cost for each operation outweighs the cache's gain


class Writer:
    """Names a tape's nodes and constants. Use it for one function."""

    def __init__(self) -> None:
        self._names: dict[Node, str] = {}
        self._constants: dict[str, Any] = {"np": np, "new": tuple.__new__}

    def function(self, tape: list[Node], args: tuple[Any, ...], result: Any) -> Callable[..., Any]:
        results = nodes_in((result,))
        groups = in_loops(tape, results)
        last_use = {y: i for i, group in enumerate(groups) for x in group for y in x.inputs}
        last_use |= dict.fromkeys(results, len(groups))

        body = [f"{self._pattern(args)} = args"]
        for i, group in enumerate(groups):
            if group[0].kind is Kind.CALL:
                source = group[0].template.format(*map(self._source, group[0].operands))
                body.append(f"{self._source(group[0])} = {source}")
            else:
                body += self._loop(group, [x for x in group if last_use.get(x, i) > i])
            read = dict.fromkeys(y for x in group for y in x.inputs if y.kind is not Kind.INPUT)
            dying = (y for y in read if y.shape and last_use[y] == i and y not in group)
            body += [f"del {self._source(y)}" for y in dying]
        body.append(f"return {self._source(result)}")
        exec("def replay(*args):\n    " + "\n    ".join(body), self._constants)
        replay: Callable[..., Any] = self._constants.pop("replay")  # or it would hold itself
        return replay

    def _loop(self, nodes: list[Node], kept: list[Node]) -> list[str]:
        """The source of a loop over the first axis. `kept` are the nodes that outlast it."""
        rows, *rest = nodes[0].shape or nodes[0].inputs[0].shape
        turns = math.ceil(rows * math.prod(rest) / CHUNK)
        length = math.ceil(rows / turns) if turns else rows
        homes, temporaries = homes_in(nodes, kept)
        chunks: dict[str, str] = {}

        def chunk(x: Any) -> str:
            home = homes.get(x, x) if isinstance(x, Node) else x
            name = self._source(home)
            if turns < 2 or not getattr(home, "shape", ()):
                return name
            cut = "room" if isinstance(home, Node) and home in temporaries else "rows"
            return chunks.setdefault(f"{name}[{cut}]", f"{name}_")

        def start(x: Node) -> str:
            if x.kind is Kind.FOLD:
                return self._source(x.operands[-1])
            return f"np.empty({x.shape if x in kept else (length, *rest)}, {self._source(x.dtype)})"

        body = [x.template.format(*map(chunk, x.operands), out=chunk(x)) for x in nodes]
        if chunks:
            cuts = [(slice(i, i + length), slice(rows - i)) for i in range(0, rows, length)]
            body = [f"{name} = {cut}" for cut, name in chunks.items()] + body
            body = [f"for rows, room in {self._source(cuts)}:", *(f"    {line}" for line in body)]
        done = *chunks.values(), *map(self._source, temporaries)
        starts = (f"{self._source(x)} = {start(x)}" for x in (*kept, *temporaries))
        return [*starts, *body, *(f"del {name}" for name in done)]

    def _pattern(self, x: Any) -> str:
        if not nodes_in((x,)):
            return "_"
        if isinstance(x, tuple):
            return f"({', '.join(map(self._pattern, x))},)"
        return self._source(x)

    def _source(self, x: Any) -> str:
        if isinstance(x, Node):
            return self._names.setdefault(x, f"v{len(self._names)}")
        if isinstance(x, tuple) and nodes_in(x):
            items = f"({', '.join(map(self._source, x))},)"
            return items if type(x) is tuple else f"new({self._source(type(x))}, {items})"
        name = f"c{len(self._constants)}"
        self._constants[name] = x
        return name
