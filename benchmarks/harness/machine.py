"""The process that a measurement runs in: its threads, its clock and its description."""

import functools
import os
import platform
import subprocess
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path


def worker_environment(device: str) -> dict[str, str]:
    """Return the variables that give a new process the GPU, or else one thread of the CPU."""
    if device == "gpu":
        return {
            "JAX_PLATFORMS": "cuda,cpu",  # The first is the default; both must start.
            "JAX_DEFAULT_MATMUL_PRECISION": "highest",  # float32, as in PyTorch; not TF32
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            # Autotuning takes minutes for each program when workers share the GPU.
            "XLA_FLAGS": "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false",
        }
    threads = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PJRT_NPROC"]
    return dict.fromkeys([*threads, "TORCHINDUCTOR_COMPILE_THREADS"], "1") | {
        "JAX_PLATFORMS": "cpu",
        "JAX_CPU_ENABLE_ASYNC_DISPATCH": "false",
        "CUDA_VISIBLE_DEVICES": "",
    }


def _processor_time() -> float:
    times = os.times()  # A compiler runs in a child process.
    return time.process_time() + times.children_user + times.children_system


def clock(device: str) -> Callable[[], float]:
    """On a CPU, count this process's time, which leaves out waiting for other programs."""
    return time.perf_counter if device == "gpu" else _processor_time


def _processor() -> str:
    table = Path("/proc/cpuinfo")
    lines = table.read_text().splitlines() if table.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


@functools.cache
def describe(device: str) -> dict[str, str]:
    """Name the hardware and the versions that a result depends on."""
    if device == "gpu":
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        hardware = subprocess.check_output(query, text=True).splitlines()[0]
    else:
        hardware = f"one core of {_processor()}"
    versions = {name: version(name) for name in ("torch", "jax", "optax")}
    return {"hardware": hardware, "python": platform.python_version(), **versions}
