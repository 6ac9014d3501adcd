"""State is float32 or wider. A narrower θ keeps what its rounding loses in a residual."""

from ._compat import Array, Namespace, Vector


def working_dtype(xp: Namespace, theta: Vector) -> Array:
    wide = [x.dtype for x in theta if xp.finfo(x.dtype).bits > 32]
    return wide[0] if wide else xp.float32


def cast(xp: Namespace, vector: Vector, dtype: Array) -> Vector:
    return tuple(x if x.dtype == dtype else xp.astype(x, dtype) for x in vector)


def widened(xp: Namespace, theta: Vector, residual: Vector) -> Vector:
    """θ at the state's precision."""
    return tuple(widened_leaf(xp, x, r) for x, r in zip(theta, residual, strict=True))


def widened_leaf(xp: Namespace, leaf: Array, residual: Array) -> Array:
    """A residual too large for rounding to have left it is from before a write, and is dropped."""
    if residual is None:
        return leaf
    limits, wide = xp.finfo(leaf.dtype), xp.astype(leaf, residual.dtype)
    spacing = float(limits.eps) * (xp.abs(wide) + float(limits.smallest_normal))
    return wide + xp.where(xp.abs(residual) <= spacing, residual, 0.0)


def split_leaf(xp: Namespace, wide: Array, dtype: Array) -> tuple[Array, Array]:
    """A leaf in θ's dtype, and what rounding took from it, if anything."""
    if wide.dtype == dtype:
        return wide, None
    narrow = xp.astype(wide, dtype)
    return narrow, wide - xp.astype(narrow, wide.dtype)


def narrowed(xp: Namespace, point: Vector, theta: Vector) -> Vector:
    """A point in the dtypes of θ."""
    return tuple(cast(xp, (p,), x.dtype)[0] for p, x in zip(point, theta, strict=True))
