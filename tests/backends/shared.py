"""The golden replay, and a resume from NumPy, for the test module of each backend."""

import numpy as np
import pytest

from asdm2 import parity
from asdm2.parity._backends import BACKENDS
from asdm2core import export_state, import_state
from tests.support import Bowl, Run, each, each_config


def golden_test(backend):
    """A test of each trace on each device. A backend that is not installed fails to load."""
    targets = {target.device: target for target in BACKENDS[backend].targets()}

    traces = {
        trace.name: trace
        for trace in parity.golden_traces()
        if trace.name.startswith("default") or all(x.presets for x in targets.values())
    }

    def case(trace, dtype):
        """NumPy runs all at once. Elsewhere the rest take long and check the same shared code."""
        second = dtype == "float32" and not trace.name.endswith(("plain", "blocks", "bad_batches"))
        later = trace.problem["steps"] > 1000 or (second and backend in ("jax", "array-api-strict"))
        return pytest.param(
            trace,
            dtype,
            id=f"{trace.name}-{dtype}",
            marks=[pytest.mark.slow] * (later and backend != "numpy"),
        )

    @each("target", targets or {"none": pytest.param(None, marks=pytest.mark.skip("no GPU"))})
    @pytest.mark.parametrize(
        ("trace", "dtype"), [case(x, dtype) for x in traces.values() for dtype in parity.TOLERANCES]
    )
    def test(target, dtype, trace):
        if dtype not in target.dtypes:
            pytest.skip(f"{target.device} has no {dtype}")
        worst = parity.check(target.replay, dtypes=[dtype], traces=[trace])
        assert worst.error <= parity.TOLERANCES[dtype]

    return test


def resume_test(convert, to_host):
    """A test that a run of the core moves from NumPy to another library and back."""

    def away(run):
        saved, theta = export_state(run.state, run.config), [convert(x) for x in run.theta]
        return Run(theta, *import_state(saved, theta))

    def home(run):
        saved, theta = export_state(run.state, run.config), [to_host(x) for x in run.theta]
        for name, value in saved["state"].items():
            saved["state"][name] = value if isinstance(value, int | float) else to_host(value)
        return Run(theta, *import_state(saved, theta))

    @each_config
    def test(config):
        here, there = (Bowl([(4, 3), (3,)], "float32", c) for c in (np.asarray, convert))
        start = Run.start(here.start, config).train(here, 8)
        end = home(away(start).train(there, 5)).train(here, 5)
        for a, b in zip(end.answer, start.train(here, 10).answer, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-4)

    return test
