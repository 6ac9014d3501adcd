"""The core and the array adapter on array-api-strict's second device, which stands in for a GPU.

It allows only the standard, promotes no dtypes silently, and refuses to mix devices.
"""

from dataclasses import replace

import array_api_strict as xp
import numpy as np
import pytest

from asdm2._arrays import ArrayOptimizer
from tests.arrays.contract import SHAPES, Contract
from tests.support import Bowl, each_config

from .shared import golden_test, resume_test

Array = type(xp.zeros(()))


def to_device(x):
    return xp.asarray(x, device=xp.Device("device1"))


def to_host(x):
    return np.from_dlpack(x.to_device(xp.Device())).copy()


class ASDM2(ArrayOptimizer):
    _library = "array_api_strict"
    _array_types = (Array,)
    _to_host = to_host
    _bucket_size = 2**26


class TestSecondDevice(Contract):
    ASDM2 = ASDM2
    convert = staticmethod(to_device)


test_golden_trace = golden_test("array-api-strict")
test_resume_across_libraries = resume_test(to_device, to_host)


@pytest.fixture
def reads(monkeypatch):
    """Gains an entry whenever the value of an array reaches the host."""
    seen = []
    for name in "bool", "float", "int", "index", "complex", "dlpack":
        original = getattr(Array, f"__{name}__")

        def counted(*args, original=original, **options):
            seen.append(original.__name__)
            return original(*args, **options)

        monkeypatch.setattr(Array, f"__{name}__", counted)
    # A result whose shape depends on values would have to wait for them, too.
    with xp.ArrayAPIStrictFlags(boolean_indexing=False, data_dependent_shapes=False):
        yield seen


@each_config
def test_a_step_reads_nothing_from_the_device(config, reads):
    config = replace(config, clip_norm=1.0, weight_decay=0.01, max_step_size=1.0)
    problem, reading_steps = Bowl(SHAPES, "float32", to_device), []
    opt = ASDM2(problem.start, config)
    for t in range(1, 45):
        if t == 40:
            opt.freeze()
        reads.clear()
        with np.errstate(all="ignore"):
            opt.step(problem.grad(t, np.nan if t == 20 else 1.0))
        assert opt.params[0].device == problem.start[0].device
        reading_steps += [t] * len(reads)
    # The presets ask once whether start-up is over.
    assert reading_steps == ([config.t0 + 1] if config.tuner == "hypergradient" else [])
    assert float(opt.info.step_size) > 0
    assert reads == ["__float__"]


def test_arrays_of_another_library_are_refused():
    with pytest.raises(
        TypeError, match="numpy.ndarray for theta. Convert it with array_api_strict"
    ):
        ASDM2(to_device(np.ones(2))).step(lambda x: np.ones(2))
