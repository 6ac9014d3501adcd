"""The kit passes a vendored copy of the core, and catches faults planted in one."""

import importlib
import re
import shutil
import sys
from functools import partial

import numpy as np
import pytest

from asdm2 import parity
from asdm2.parity._backends import by_hand
from tests import ROOT
from tests.support import each, each_dtype


@pytest.fixture
def vendor(tmp_path, monkeypatch):
    """Imports a copy of the core as `my_project.tuning`, after replacing text in one file."""

    def copy(file="__init__.py", old="", new=""):
        folder = shutil.copytree(ROOT / "asdm2core", tmp_path / "my_project/tuning")
        source = (folder / file).read_text("utf-8")
        assert old in source, "The core has changed: plant this fault anew."
        (folder / file).write_text(source.replace(old, new), "utf-8")
        monkeypatch.syspath_prepend(tmp_path)
        # The copy must not lean on the original.
        for name in [name for name in sys.modules if name.startswith("asdm2core")]:
            monkeypatch.setitem(sys.modules, name, None)
        return importlib.import_module("my_project.tuning")

    yield copy
    for name in [name for name in sys.modules if name.startswith("my_project")]:
        del sys.modules[name]


def replay(core, case, store=lambda x: x):
    theta, config = case.theta, core.Config(**case.config)
    state = core.init(theta, config)
    for batch in case.batches:
        theta, state, info = core.step(theta, state, config, **by_hand(case, np, batch))
        state = core.map_state(state, lambda leaves: tuple(map(store, leaves)), tuple)
        yield info, core.averaged(theta, state)


def test_a_copy_under_another_name_passes_and_trains(vendor):
    core = vendor()
    assert parity.check(partial(replay, core), dtypes=["float64"]).error < 1e-9
    theta, config = np.zeros(3), core.Config()
    state = core.init(theta, config)
    for _ in range(300):
        theta, state, _ = core.step(theta, state, config, grad=lambda x: x - 1)
    np.testing.assert_allclose(core.averaged(theta, state), 1, atol=0.05)


PAPER, SLOPE = "tuners/hypergradient.py", "tuners/slope.py"
FAULTS = {
    "γ dropped from a": (PAPER, "new_a = gamma * a", "new_a = 1 * a"),
    "γ dropped from b": (PAPER, "(lam * gamma) * b", "lam * b"),
    "γ dropped from c": (PAPER, "(gamma * mu) * c", "mu * c"),
    "a updated before b": (PAPER, "nesterov else new_b", "nesterov else b"),
    "m updated before b": (PAPER, "h_lambda, state.m, m)", "h_lambda, m, m)"),
    "q not clipped": (PAPER, "NORMALIZED_Q = 10.0", "NORMALIZED_Q = 1e30"),
    "slopes not pooled": (SLOPE, "xp.sum(pools * sums, axis=1)", "own"),
    "the start forgotten": ("_passes.py", "theta - start", "theta"),
    "tails ignored": (SLOPE, "centered & light", "centered"),
    "center ignored": (SLOPE, "centered & light", "light"),
    "no drift": (SLOPE, "PACE / YOUTH * drift", "0 * drift"),
    "idle tensors age": (SLOPE, "lengths * multiplier > 0", "lengths * multiplier >= 0"),
    "no update clipping": ("_decision.py", "rate * clip", "rate"),
    "no momentum": ("_passes.py", "phi * momentum", "phi * 0"),
    "no mask": ("_passes.py", "    u *= active\n", ""),
    "momentum not masked": ("_passes.py", "xp.maximum(active, coasts)", "1"),
    "no way back": ("_average.py", "BAD_RUN = 10", "BAD_RUN = 11"),
    "outer steps for one call": ("_schedule.py", "4.0, 2.0", "1.0, 1.0"),
    "momentum while circling": (SLOPE, "MOMENTUM * (1 - calming)", "MOMENTUM + 0 * calming"),
    "late tuning": ("_schedule.py", "n % 17 % 4", "n % 17 % 5"),
    "rows observed raw": ("_whitening.py", "_right(xp, padded, right, run)", "padded"),
    "columns observed raw": ("_whitening.py", "_left(xp, left, padded, run)", "padded"),
    "late roots": ("_schedule.py", "every=255", "every=256"),
    "late observations": ("_schedule.py", "every=17", "every=18"),
}
# Each constant of the default is also planted a tenth too low.
FAULTS |= {
    name: (file, f"\n{name} = ", f"\n{name} = 0.9 * ")
    for file in (SLOPE, "_whitening.py", "_normalizer.py")
    for name in re.findall(
        r"^([A-Z][A-Z_]+) = ", (ROOT / "asdm2core" / file).read_text("utf-8"), re.M
    )
}


@each("fault", FAULTS)
def test_a_planted_fault_is_caught(vendor, fault):
    """In float32, whose tolerance is the wider."""
    traces = [
        x for x in parity.golden_traces() if x.name.startswith("default") != (fault[0] == PAPER)
    ]
    traces.sort(key=lambda trace: trace.problem["steps"])
    with pytest.raises(parity.Mismatch, match=r"First divergence at \w+ in float\d\d, step \d+, "):
        parity.check(partial(replay, vendor(*fault)), dtypes=["float32"], traces=traces)


@each_dtype
def test_float16_state_is_caught(vendor, dtype):
    def in_float16(x):
        return None if x is None else x.astype("float16").astype(dtype)

    plain = [trace for trace in parity.golden_traces() if trace.name.endswith("plain")]
    with pytest.raises(parity.Mismatch):
        parity.check(partial(replay, vendor(), store=in_float16), dtypes=[dtype], traces=plain)
