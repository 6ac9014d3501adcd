"""Complex arrays as pairs of real numbers, which is how other optimizers take them too."""

from asdm2core._compat import Array, array_namespace


def is_complex(x: Array) -> bool:
    return getattr(getattr(x, "dtype", None), "kind", "") == "c"


def as_real(x: Array) -> Array:
    """A complex array gets a last axis of two."""
    return array_namespace(x).stack([x.real, x.imag], axis=-1) if is_complex(x) else x


def as_complex(pairs: Array) -> Array:
    return pairs[..., 0] + 1j * pairs[..., 1]
