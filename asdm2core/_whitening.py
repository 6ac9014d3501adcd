"""The matrix normalizer: G becomes L^(-1/2) G R^(-1/2), block by block.

L and R are the running means of G R⁻¹ Gᵀ and Gᵀ L⁻¹ G. Their inverse roots come from products
alone, so they depend on no eigenbasis, raise no error and never wait for the device.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ._backend import Backend
from ._blocks import Run, Runs
from ._compat import Array, Namespace, Shape, Vector, device
from ._scalars import at_most, mix, ratio

KEPT = 0.96  # of the covariances, for each gradient that they see
DAMPING = 5e-4  # added to their eigenvalues, whose mean is 1
EARLY_DAMPING = 20.0  # added too, over the square of the number of gradients seen


class Factors(NamedTuple):
    """One stack of square blocks for each whitened side of each run, in order."""

    seen: Array
    covariances: Vector
    roots: Vector


def initial_factors(xp: Namespace, runs: Runs, like: Array) -> Factors:
    shapes = [shape for leaf in runs for run in leaf for shape in run.factor_shapes()]
    on = {"dtype": like.dtype, "device": device(like)}
    return Factors(
        seen=xp.zeros((), **on),
        covariances=tuple(xp.zeros(shape, **on) for shape in shapes),
        roots=tuple(xp.zeros(shape, **on) + xp.eye(shape[-1], **on) for shape in shapes),
    )


def whitened(vector: Vector, roots: Vector, runs: Runs, backend: Backend) -> Iterator[Array]:
    """A leaf at a time, so that the whole need never be held."""
    xp, remaining = backend.xp, iter(roots)
    for i, leaf in enumerate(vector):
        leaf_runs = runs[i] if roots else ()
        if not any(run.rows for run in leaf_runs):
            yield xp.reshape(leaf, leaf.shape)  # a compiler treats one array given twice as special
            continue
        if backend.part and _holds_whole_blocks(leaf_runs, backend.layout[i], backend.part[1]):
            yield _whitened_shard(xp, leaf, leaf_runs[0], remaining, backend.part)
            continue
        whole, parts = backend.whole(i, leaf), []
        for run, part in _split(xp, whole, leaf_runs):
            left, right = _sides(run, remaining)
            parts.append(_whitened_run(xp, part, left, right, run))
        if len(parts) > 1:
            parts = [xp.concat(parts, axis=None)]
        part = backend.share(i, xp.reshape(parts.pop(), whole.shape))
        yield part


def _holds_whole_blocks(runs: tuple[Run, ...], shapes: tuple[Shape, ...], parts: int) -> bool:
    even = len(runs) == 1 and shapes[0][0] % parts == 0
    return even and runs[0].rows % (parts * (runs[0].row_block or 1)) == 0


def _whitened_shard(
    xp: Namespace, shard: Array, run: Run, roots: Iterator[Array], part: tuple[int, int]
) -> Array:
    (left, right), (index, parts) = _sides(run, roots), part
    if left is not None:
        block = left.shape[1:]
        own = xp.reshape(left, (run.tensors, parts, -1, *block))[:, index, ...]
        left = xp.reshape(own, (-1, *block))
    run = run._replace(rows=run.rows // parts)
    return xp.reshape(_whitened_run(xp, shard, left, right, run), shard.shape)


def _whitened_run(xp: Namespace, part: Array, left: Array, right: Array, run: Run) -> Array:
    part = _right(xp, _left(xp, left, _padded(xp, part, run), run), right, run)
    return _unpadded(xp, part, run)


def observe(
    factors: Factors, g: Vector, scale: Array, live: Array, runs: Runs, backend: Backend
) -> tuple[Array, Vector]:
    """The count and the covariances after one more gradient, `g` times `scale`."""
    xp, remaining, grams = backend.xp, iter(factors.roots), []
    for i, (leaf, leaf_runs) in enumerate(zip(g, runs, strict=True)):
        if not any(run.rows for run in leaf_runs):
            continue
        leaf = backend.zero_unless_finite(leaf)
        leaf *= scale
        for run, part in _split(xp, backend.whole(i, leaf), leaf_runs):
            left, right = _sides(run, remaining)
            padded = _padded(xp, part, run)
            if run.row_block:
                rows = _row_blocks(xp, _right(xp, padded, right, run), run)
                grams.append(xp.matmul(rows, rows.mT))
            if run.column_block:
                columns = _column_blocks(xp, _left(xp, left, padded, run), run).mT
                # A view when eager, and one copy in place of two when compiled.
                if run.tensors == 1:
                    columns = xp.reshape(columns, columns.shape[1:])
                gram = xp.matmul(columns, columns.mT)
                grams.append(xp.reshape(gram, (-1, run.column_block, run.column_block)))
    # A float32 count stalls at 2^24, long after it has stopped mattering.
    seen = xp.where(live, factors.seen + 1, factors.seen)
    weight = xp.where(live, at_most(xp, factors.seen / (factors.seen + 1), KEPT), 1.0)
    pairs = zip(factors.covariances, grams, strict=True)
    return seen, tuple(mix(weight, old, new) for old, new in pairs)


def refreshed_roots(
    factors: Factors, live: Array, exempt: Array, runs: Runs, backend: Backend
) -> Vector:
    """New inverse roots, or identities for the tensors that are `exempt`, if that is given.

    Blocks of one size go through the iteration together.
    """
    xp, owners = backend.xp, _owners(runs)
    damping = DAMPING + EARLY_DAMPING * ratio(xp, 1.0, factors.seen**2, 1.0)
    roots = list(factors.roots)
    for size in sorted({root.shape[-1] for root in roots}):
        members = [i for i, root in enumerate(roots) if root.shape[-1] == size]
        stack = xp.concat([factors.covariances[i] for i in members])
        old = xp.concat([roots[i] for i in members])
        new = _inverse_root(stack, damping, backend)
        if exempt is not None:
            on = {"dtype": new.dtype, "device": device(new)}
            index = backend.constant(xp, tuple(x for i in members for x in owners[i]), on)
            plain = xp.take(exempt, xp.astype(index, xp.int32), axis=0)
            new = xp.where(xp.reshape(plain, (-1, 1, 1)), xp.eye(size, **on), new)
        # A block with no gradient yet, or an iteration that overflowed, keeps its old root.
        usable = live & xp.all(xp.isfinite(new), axis=(1, 2), keepdims=True)
        parts = backend.split(xp.where(usable, new, old), [roots[i].shape[0] for i in members])
        for i, part in zip(members, parts, strict=True):
            roots[i] = part
    return tuple(roots)


def _owners(runs: Runs) -> list[list[float]]:
    """For each stack of blocks, the tensor that each belongs to."""
    owners, first = [], 0
    for run in (run for leaf in runs for run in leaf):
        for blocks, *_ in run.factor_shapes():
            owners.append([float(first + i * run.tensors // blocks) for i in range(blocks)])
        first += run.tensors
    return owners


def _inverse_root(covariance: Array, damping: Array, backend: Backend) -> Array:
    """(C + damping)^(-1/2) for C of mean eigenvalue 1, scaled to keep the gradient's energy."""
    xp, size = backend.xp, covariance.shape[-1]
    eye = xp.eye(size, dtype=covariance.dtype, device=device(covariance))

    def total(x: Array) -> Array:
        return xp.sum(x, axis=(1, 2), keepdims=True)

    covariance = covariance * ratio(xp, float(size), total(covariance * eye), math.nan)
    y = covariance + damping * eye
    y = y / xp.sqrt(total(y * y))

    def iterate(pair: tuple[Array, Array], gain: Array) -> tuple[Array, Array]:
        y, z = pair
        correction = 1.5 * gain * eye - 0.5 * gain**3 * xp.matmul(z, y)
        return xp.matmul(y, correction), xp.matmul(correction, z)

    _, z = backend.fold(iterate, (y, xp.zeros_like(y) + eye), _newton_schulz_gains(size))
    return z * xp.sqrt(size / total(xp.matmul(z, covariance) * z))


def _newton_schulz_gains(size: int) -> list[float]:
    """Gains that take eigenvalues from anywhere between the damping and 1 to 1, fastest."""
    low, gains = math.sqrt(DAMPING / (size + 1)), []
    while 1 - low > 1e-11:
        # The best gain sends the top of the range almost to 0, where rounding would decide.
        assumed = max(low, 0.05)
        gain = math.sqrt(3 / (1 + assumed + assumed * assumed))
        low = 1.5 * gain * low - 0.5 * (gain * low) ** 3
        gains.append(gain)
    return gains


def _split(xp: Namespace, leaf: Array, runs: tuple[Run, ...]) -> list[tuple[Run, Array]]:
    if len(runs) == 1:
        return [(runs[0], leaf)]
    return [(run, leaf[run.start : run.stop]) for run in runs]


def _sides(run: Run, roots: Iterator[Array]) -> tuple[Array, Array]:
    return next(roots) if run.row_block else None, next(roots) if run.column_block else None


def _padded(xp: Namespace, part: Array, run: Run) -> Array:
    """With zeros that fill the last block of each side."""
    shape, wanted = [run.tensors, run.rows, run.columns], run.padded()
    for axis in (1, 2):
        if missing := wanted[axis - 1] - shape[axis]:
            filler = (*shape[:axis], missing, *shape[axis + 1 :])
            zeros = xp.zeros(filler, dtype=part.dtype, device=device(part))
            part = xp.concat([xp.reshape(part, tuple(shape)), zeros], axis=axis)
            shape[axis] += missing
    return part


def _unpadded(xp: Namespace, part: Array, run: Run) -> Array:
    if run.padded() == (run.rows, run.columns):
        return part
    return xp.reshape(part, (run.tensors, *run.padded()))[:, : run.rows, : run.columns]


def _row_blocks(xp: Namespace, part: Array, run: Run) -> Array:
    return xp.reshape(part, (-1, run.row_block, run.padded()[1]))


def _column_blocks(xp: Namespace, part: Array, run: Run) -> Array:
    """Tensors by blocks by rows by columns. Merging the first two axes would take a copy."""
    part = xp.reshape(part, (run.tensors, run.padded()[0], -1, run.column_block))
    return xp.permute_dims(part, (0, 2, 1, 3))


def _left(xp: Namespace, root: Array, part: Array, run: Run) -> Array:
    return part if root is None else xp.matmul(root, _row_blocks(xp, part, run))


def _right(xp: Namespace, part: Array, root: Array, run: Run) -> Array:
    if root is None:
        return part
    root = xp.reshape(root, (run.tensors, -1, run.column_block, run.column_block))
    return xp.permute_dims(xp.matmul(_column_blocks(xp, part, run), root), (0, 2, 1, 3))
