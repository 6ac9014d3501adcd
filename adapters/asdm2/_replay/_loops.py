"""Ordering a tape so that its elementwise operations fall into few loops over the arrays."""

from itertools import groupby

from ._tracing import Kind, Node


def in_loops(tape: list[Node], results: list[Node]) -> list[list[Node]]:
    """The nodes that matter, in order: each call alone, and maps and folds by their loop."""
    stages = _stages(tape, results)
    families = _families([x for x in stages if x.kind in (Kind.MAP, Kind.FOLD)])
    places = {x: (stage, families.get(x, -1)) for x, stage in stages.items()}
    order = sorted((x for x in stages if x.kind is not Kind.INPUT), key=places.__getitem__)
    return [list(nodes) for _, nodes in groupby(order, lambda x: places[x] if x in families else x)]


def _stages(tape: list[Node], results: list[Node]) -> dict[Node, int]:
    """A stage is some calls and then some loops. Nodes that nothing needs get none.

    Calls and folds come as early as they can, so that sums share a loop. A map comes as late as it
    can: if only its own loop reads it, its result is never stored whole.
    """
    early: dict[Node, int] = {}
    for x in tape:
        early[x] = max((early[y] + _waits(x, y) for y in x.inputs), default=0)
    last = max((early[x] for x in tape if any(y.shape for y in x.inputs)), default=0)
    # A loop could overwrite an input while another has yet to read a view of it.
    viewed = _viewed(tape)

    due = dict.fromkeys(results, len(tape))
    stages = {}
    for x in reversed(tape):
        if x.target:
            stages[x] = max(early[x], last + (x.target in viewed))
        elif x not in due:
            continue
        else:
            stages[x] = max(early[x], min(due[x], last)) if x.kind is Kind.MAP else early[x]
        for y in x.inputs:
            due[y] = min(due.get(y, len(tape)), stages[x] - _waits(x, y))
    return dict(reversed(stages.items()))


def _viewed(tape: list[Node]) -> set[Node]:
    """The arrays of which a loop may read a view."""
    viewed: set[Node] = set()
    read = {y for x in tape if x.kind in (Kind.MAP, Kind.FOLD) for y in x.inputs}
    for x in reversed(tape):
        if x.kind is Kind.CALL and x.shape and not x.copies and (x in read or x in viewed):
            viewed.update(x.inputs)
    return viewed


def _waits(reader: Node, read: Node) -> bool:
    """Whether the loop that makes `read` must end first."""
    return read.kind is Kind.FOLD or (read.kind is Kind.MAP and reader.kind is Kind.CALL)


def _families(nodes: list[Node]) -> dict[Node, int]:
    """One number for all nodes that arrays link. Unrelated ones would only crowd the cache."""
    parents: dict[Node, Node] = {}

    def root(x: Node) -> Node:
        while x in parents:
            x = parents[x]
        return x

    for x in nodes:
        for y in (*x.inputs, x.target):
            if y and y.shape and root(x) is not root(y):
                parents[root(x)] = root(y)
    numbers: dict[Node, int] = {}
    return {x: numbers.setdefault(root(x), len(numbers)) for x in nodes}


def homes_in(loop: list[Node], kept: list[Node]) -> tuple[dict[Node, Node], list[Node]]:
    """Whose memory each node of a loop writes to, and which of those are mere temporaries.

    Going backwards, an operand that is read for the last time takes its reader's home. A chain of
    operations thus works in place, and the last copy into an argument has nothing left to do.
    """
    place = {x: i for i, x in enumerate(loop)}
    last_read = {y: i for i, x in enumerate(loop) for y in x.inputs if y.kind is Kind.INPUT}
    homes = {x: x for x in kept} | {x: x.target for x in loop if x.target}
    temporaries: list[Node] = []
    free: list[Node] = []
    for x in reversed(loop):
        own = [homes[x]] if x.shape else []
        for y in x.inputs:
            if y in place and y not in homes:
                fits = (h for h in own + free if h.dtype == y.dtype)
                home = homes[y] = next((h for h in fits if last_read.get(h, 0) <= place[y]), y)
                own, free = ([h for h in spare if h is not home] for spare in (own, free))
                temporaries += [y] * (home is y)
        free += [home for home in own if home in temporaries]
    return homes, temporaries
