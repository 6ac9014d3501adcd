"""What an adapter may tell the core about its framework, and the sums that go through it."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from itertools import accumulate, groupby, pairwise
from typing import Any

from ._compat import Array, Layout, Namespace, Shape, Vector, array_namespace, device
from ._scalars import choose
from ._segments import Sizes, repeat, sizes_in, sum_each


def _unchanged[T](value: T) -> T:
    return value


def _same_leaf(index: int, leaf: Array) -> Array:
    return leaf


def _fold[T](body: Callable[[T, Any], T], value: T, numbers: Sequence[float]) -> T:
    return reduce(body, numbers, value)


def _add(scalars: Vector) -> Array:
    return reduce(operator.add, scalars)


def _entry(array: Array, index: int) -> Array:
    return array[index, ...]


def filled(xp: Namespace, numbers: tuple[float, ...], on: dict[str, Any]) -> Array:
    """Made on the device, since a copy from the host would wait for it."""
    return xp.concat([xp.full((len(list(run)),), x, **on) for x, run in groupby(numbers)])


def cond_on_host(predicate: Array, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """A `cond` for arrays in the host's memory, where reading the predicate costs nothing."""
    return if_true() if predicate else if_false()


def _add_product(total: Array, a: Array, b: Array) -> Array:
    total += a * b
    return total


def _nonzero(xp: Namespace, x: Array) -> Array:
    return xp.astype(x != 0, x.dtype)


def _finite(xp: Namespace, x: Array) -> Array:
    return xp.where(xp.isfinite(x), x, 0.0)


def _split(stack: Array, counts: Sequence[int]) -> Vector:
    return tuple(stack[start:stop, ...] for start, stop in pairwise(accumulate(counts, initial=0)))


@dataclass(frozen=True, kw_only=True)
class Backend:
    """Optional hooks for `init`, `step`, `averaged` and the checkpoint functions.

    Attributes:
        xp: The array namespace. By default that of θ.
        layout: For each leaf, the shapes of the tensors that lie end to end in it (see `pack`).
            By default each leaf is one tensor. With shards, it describes the whole leaves.
        cond: `cond(predicate, if_true, if_false)` for a traced predicate.
            By default both sides are computed.
        fold: `fold(body, value, numbers)` does `value = body(value, x)` for each x. A traced
            loop compiles the body once.
        sums: `sums(arrays)` sums each of some arrays of one shape, in one pass if it can.
        add: `add(scalars)` adds up the leaves' parts of a sum.
        split: `split(stack, counts)` cuts a stack of matrices into stacks of these lengths.
        entry: `entry(array, i)` is `array[i, ...]`.
        sum_each: `sum_each(xp, leaf, sizes)` sums each tensor of a packed leaf.
        repeat: `repeat(xp, values, sizes)` fills a packed leaf with one value for each tensor.
        constant: `constant(xp, numbers, options)` is `xp.asarray(numbers, **options)`.
        inner: `inner(a, b)` is the sum of `a * b`, without storing that.
        add_product: `add_product(total, a, b)` does `total += a * b`, and gives `total`.
        nonzero: `nonzero(xp, x)` is a new array of x's dtype, with 0 where x is 0 and else 1.
        finite: `finite(xp, x)` is a new array like x, with 0 where x is not finite.
        compile: Applied, at each call, to the functions that hold a step's arithmetic.
        in_place: Lets a step write the new θ and vectors of the state over the old ones.
        chunk: With `in_place` and flat leaves, the most entries of a tensor that the default works
            on at once, so that its temporaries stay in the cache. 0 sets no limit.
        sum_across: Adds a small array over the processes that hold shards of θ.
        max_across: Takes the maximum of a scalar over them.
        whole: `whole(i, shard)` gathers leaf i, for the matrix normalizer.
        share: `share(i, leaf)` cuts this process's shard out of a whole leaf.
        part: `(i, n)` if this process holds part i of each tensor's first axis, cut into n. Where
            that cuts no block, the matrix normalizer then gathers only to update its covariances.
    """

    xp: Namespace = None
    layout: Layout = ()
    cond: Callable[[Array, Callable[[], Any], Callable[[], Any]], Any] | None = None
    fold: Callable[[Callable[[Any, Any], Any], Any, Sequence[float]], Any] = _fold
    sums: Callable[[Vector], Vector] | None = None
    add: Callable[[Vector], Array] = _add
    split: Callable[[Array, Sequence[int]], Vector] = _split
    entry: Callable[[Array, int], Array] = _entry
    sum_each: Callable[[Namespace, Array, Sizes], Array] = sum_each
    repeat: Callable[[Namespace, Array, Sizes], Array] = repeat
    constant: Callable[[Namespace, tuple[float, ...], dict[str, Any]], Array] = filled
    inner: Callable[[Array, Array], Array] | None = None
    add_product: Callable[[Array, Array, Array], Array] = _add_product
    nonzero: Callable[[Namespace, Array], Array] = _nonzero
    finite: Callable[[Namespace, Array], Array] = _finite
    in_place: bool = False
    chunk: int = 0
    compile: Callable[[Callable[..., Any]], Callable[..., Any]] = _unchanged
    sum_across: Callable[[Array], Array] = _unchanged
    max_across: Callable[[Array], Array] = _unchanged
    whole: Callable[[int, Array], Array] = _same_leaf
    share: Callable[[int, Array], Array] = _same_leaf
    part: tuple[int, int] | None = None

    def branch[T](self, predicate: Any, if_true: Callable[[], T], if_false: Callable[[], T]) -> T:
        """Run one side: on the host if the predicate is known there, else through `cond`."""
        if isinstance(predicate, bool):
            return if_true() if predicate else if_false()
        if self.cond is None:
            return choose(self.xp, predicate, if_true(), if_false())
        result: T = self.cond(predicate, if_true, if_false)
        return result

    def run[T](self, arithmetic: Callable[..., T], *args: Any) -> T:
        """Call a pure function of arrays, compiled if the adapter compiles."""
        with self.quiet():
            result: T = self.compile(arithmetic)(*args)
        return result

    def writable(self, x: Array) -> Array:
        """An input of the step if it may be overwritten, and else a copy."""
        return x if self.in_place else x * 1

    def stored(self, old: Array, new: Array) -> Array:
        """The new value, in the old one's memory if that may be overwritten."""
        if not self.in_place or old is new:
            return new
        old[...] = new
        return old

    def zero_unless_finite(self, x: Array) -> Array:
        return self.finite(self.xp, x)

    def total(self, terms: Iterable[Array]) -> Array:
        """The sum of all entries of all terms, over all shards."""
        return self.totals((term,) for term in terms)[0]

    def totals(self, leaves: Iterable[Iterable[Array]]) -> Vector:
        """Several totals at once. Each item holds one leaf's term of each."""
        columns = zip(*map(self.sum_all, leaves), strict=True)
        return tuple(self.sum_across(self.add(column)) for column in columns)

    def by_tensor(self, leaves: Iterable[Iterable[Array]]) -> Vector:
        """Like `totals`, but each total is a vector with one entry for each tensor."""
        xp, parts = self.xp, []
        for terms, shapes in zip(leaves, self.layout, strict=True):
            if len(shapes) == 1:
                parts.append([xp.reshape(total, (1,)) for total in self.sum_all(terms)])
            else:
                parts.append([self.sum_each(xp, x, sizes_in(x, shapes)) for x in terms])
        return tuple(self.sum_across(xp.concat(list(part))) for part in zip(*parts, strict=True))

    def scaled(self, vector: Vector, factors: Array) -> Vector:
        """Each tensor times its entry of `factors`, or times a scalar."""
        if not factors.ndim:
            return tuple(factors * leaf for leaf in vector)
        result, start = [], 0
        for leaf, shapes in zip(vector, self.layout, strict=True):
            stop = start + len(shapes)
            if len(shapes) == 1:
                factor = self.entry(factors, start)
            else:
                factor = self.repeat(self.xp, factors[start:stop], sizes_in(leaf, shapes))
            result.append(factor * leaf)
            start = stop
        return tuple(result)

    def each(self, number: Callable[[Shape], float], like: Array) -> Array:
        """A number for each tensor, from its shape, in the dtype and on the device of `like`."""
        on = {"dtype": like.dtype, "device": device(like)}
        return self.constant(self.xp, _numbers(number, self.layout), on)

    def sum_all(self, terms: Iterable[Array]) -> Vector:
        """The sum of each of some arrays of one shape."""
        return self.sums(tuple(terms)) if self.sums else tuple(map(self.xp.sum, terms))

    def dot(self, a: Vector, b: Vector) -> Array:
        """The inner product. Some libraries' `vecdot` loses digits on long float32 arrays."""
        return self.total(x * y for x, y in zip(a, b, strict=True))

    def squares(self, *vectors: Vector) -> Vector:
        """The squared length of each."""
        return self.totals((x * x for x in leaves) for leaves in zip(*vectors, strict=True))

    def largest(self, a: Vector) -> Array:
        """The largest magnitude of any entry; NaN if there is one."""
        xp = self.xp
        peaks = [xp.max(xp.abs(x)) if math.prod(x.shape) else xp.sum(x) for x in a]
        return self.max_across(xp.max(xp.stack(peaks)) if len(peaks) > 1 else peaks[0])

    def sizes(self) -> Sizes:
        """The number of parameters in each tensor."""
        return tuple(math.prod(shape) for shapes in self.layout for shape in shapes)

    def size(self) -> int:
        return sum(self.sizes())

    def quiet(self) -> AbstractContextManager[Any]:
        """Silence floating-point warnings: an overflow is reported as a skipped step."""
        return getattr(self.xp, "errstate", lambda all: nullcontext())(all="ignore")


@lru_cache(maxsize=64)
def _numbers(number: Callable[[Shape], float], layout: Layout) -> tuple[float, ...]:
    return tuple(float(number(shape)) for shapes in layout for shape in shapes)


def complete(backend: Backend | None, theta: Vector) -> Backend:
    """Fill in the namespace and the layout from θ."""
    if backend is not None and backend.xp is not None and backend.layout:
        return backend
    backend = backend or Backend()
    return replace(
        backend,
        xp=backend.xp or array_namespace(theta[0]),
        layout=backend.layout or tuple((tuple(x.shape),) for x in theta),
    )
