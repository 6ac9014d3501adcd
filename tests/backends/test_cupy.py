"""CuPy must be installed. Tests that need a GPU skip where there is none."""

import re
import subprocess
import sys
from dataclasses import replace

import array_api_compat.cupy as xp
import cupy
import numpy as np
import pytest

from asdm2._arrays import ArrayOptimizer
from asdm2.cupy import ASDM2
from asdm2.parity.__main__ import main
from tests import ROOT
from tests.arrays.contract import Contract
from tests.support import each_config

from .shared import golden_test, resume_test

needs_gpu = pytest.mark.skipif(not cupy.is_available(), reason="no GPU")


def test_the_adapter_is_the_shared_optimizer_and_refuses_host_arrays():
    assert ASDM2.step is ArrayOptimizer.step
    with pytest.raises(TypeError, match="numpy.ndarray for theta. Convert it with cupy.asarray"):
        ASDM2(np.ones(3))


def test_cupy_has_every_function_that_the_core_calls():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "asdm2core").glob("*.py"))
    used = set(re.findall(r"\bxp\.(\w+)", source))
    assert "where" in used
    assert [name for name in used if not hasattr(xp, name)] == []


def test_the_parity_command_says_whether_there_is_a_gpu(capsys):
    assert main(["--backend", "cupy", "--dtype", "float32"]) == 0
    assert ("cuda:0" if cupy.is_available() else "no GPU") in capsys.readouterr().out


test_golden_trace = golden_test("cupy")
test_resume_across_libraries = needs_gpu(resume_test(cupy.asarray, cupy.asnumpy))


@needs_gpu
class TestCuPy(Contract):
    ASDM2 = ASDM2
    convert = staticmethod(cupy.asarray)


SPIN = """
extern "C" __global__ void spin(long long cycles) {
    long long start = clock64();
    while (clock64() - start < cycles) {}
}
"""


def waits_for_the_gpu(action):
    """Keep the GPU busy for about 0.2 s. Work that is only queued returns before it ends."""
    cupy.cuda.Device().synchronize()
    cupy.RawKernel(SPIN, "spin")((1,), (1,), (np.int64(400_000_000),))
    spun = cupy.cuda.get_current_stream().record()
    action()
    return spun.done


@needs_gpu
@each_config
def test_a_step_never_synchronizes(config):
    config = replace(config, clip_norm=1.0, weight_decay=0.01)
    theta = [cupy.zeros(shape, "float32") for shape in [(4, 3), *[(3,)] * 9]]

    # The loss is trivial, since the host also waits once about 1,000 kernels are queued.
    def step(opt):
        opt.step(lambda point: [x - 1 for x in point])
        return opt.params

    # A first run compiles and loads the kernels and fills the memory pool, which may all wait.
    warm_up, opt = ASDM2(theta, config), ASDM2(theta, config)
    for _ in range(30):
        step(warm_up)
    del warm_up
    waiting = [t for t in range(1, 25) if waits_for_the_gpu(lambda: step(opt))]
    # The presets ask once whether start-up is over.
    assert waiting == ([config.t0 + 1] if config.tuner == "hypergradient" else [])
    assert waits_for_the_gpu(lambda: float(opt.info.step_size))


@needs_gpu
def test_the_digits_example(tmp_path):
    command = [sys.executable, ROOT / "examples/digits.py", "--cupy", "--steps", "300"]
    first = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[0]
    assert float(first.rpartition(" ")[2].rstrip("%")) > 94
