"""State is float32 or wider. A narrower θ keeps what its rounding loses in a residual."""

from ._compat import Array, Namespace, Vector


def working_dtype(xp: Namespace, theta: Vector) -> Array:
    wide = [x.dtype for x in theta if xp.finfo(x.dtype).bits > 32]
    return wide[0] if wide else xp.float32


def cast(xp: Namespace, vector: Vector, dtype: Array) -> Vector:
    return tuple(x if x.dtype == dtype else xp.astype(x, dtype) for x in vector)


def widened(xp: Namespace, theta: Vector, residual: Vector) -> Vector:
    """θ at the state's precision."""
    pairs = zip(theta, residual, strict=True)
    return tuple(x if r is None else xp.astype(x, r.dtype) + r for x, r in pairs)


def narrowed(xp: Namespace, point: Vector, theta: Vector) -> Vector:
    """A point in the dtypes of θ."""
    return tuple(cast(xp, (p,), x.dtype)[0] for p, x in zip(point, theta, strict=True))


def lost(xp: Namespace, point: Vector, theta: Vector) -> Vector:
    """What `narrowed` took from `point` to give `theta`."""
    pairs = zip(point, theta, strict=True)
    return tuple(None if p.dtype == x.dtype else p - xp.astype(x, p.dtype) for p, x in pairs)
