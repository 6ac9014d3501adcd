"""Ten minutes on a GPU: the golden traces, the cost of a step and a short race."""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from .cost.report import PAGE
from .harness import machine


def stages(out: Path) -> list[tuple[int, dict[str, list[str]]]]:
    """Return each stage's limit in seconds, and the modules that it runs side by side."""
    shared = ["--device", "gpu", "--results", str(out)]
    parity = {
        f"parity-{name}-{dtype}": ["asdm2.parity", "--backend", name, "--dtype", dtype]
        for name in ("torch", "jax", "cupy")
        for dtype in ("float32", "float64")
    }
    cost = ["--page", str(out / PAGE.name), "--only", "^program|default/10000000/200"]
    race = ["--tier", "real", "--tasks", "decoder", "--steps", "200", "--seeds", "1", "--jobs", "4"]
    return [
        (130, parity),
        (310, {"cost": ["benchmarks.cost", *shared, *cost, "--budget", "300"]}),
        (140, {"race": ["benchmarks.race", *shared, *race, "--budget", "130"]}),
    ]


def run(modules: dict[str, list[str]], limit: float, out: Path) -> list[str]:
    """Run modules at once, print what each wrote, and return the names of those that failed."""
    logs = {name: out / f"{name}.txt" for name in modules}
    with ThreadPoolExecutor(len(modules)) as pool:
        passed = list(pool.map(partial(_passes, limit), modules.values(), logs.values()))
    for name, log in logs.items():
        print(f"== {name}\n{log.read_text('utf-8')}", flush=True)
    return [name for name, ok in zip(modules, passed, strict=True) if not ok]


def _passes(limit: float, module: list[str], log: Path) -> bool:
    with log.open("wb") as file:
        command = [sys.executable, "-u", "-m", *module]
        try:
            return not subprocess.call(command, stdout=file, stderr=file, timeout=limit)
        except subprocess.TimeoutExpired:
            file.write(f"Stopped after {limit} seconds.\n".encode())
            return False


def main(argv: Sequence[str] | None = None) -> int:
    """Return 1 if a part failed or ran out of time."""
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("out", type=Path, metavar="DIR", help="where logs and tables go")
    out = parser.parse_args(argv).out
    if not shutil.which("nvidia-smi"):
        parser.error("this needs an NVIDIA GPU, and nvidia-smi was not found")
    out.mkdir(parents=True, exist_ok=True)
    shutil.copy(PAGE, out)
    os.environ.update(machine.worker_environment("gpu"))
    failed = [name for limit, modules in stages(out) for name in run(modules, limit, out)]
    print(f"Failed: {', '.join(failed)}" if failed else f"The tables are in {out / PAGE.name}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
