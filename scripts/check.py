"""Install nox into .venv/check and run lint, types and all tests, two sessions at a time.

Any arguments go to nox instead: `--list`, or `-s numpy -- -k resume`.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from environment import ROOT, python_with

NOX = [python_with("check", "nox[uv]>=2026.12"), "-m", "nox"]
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def run(session: str) -> tuple[bool, float]:
    """Whether a session passed, and its seconds. Its output is printed whole, when it ends."""
    print(f"Starting {session}", flush=True)
    start = time.monotonic()
    result = subprocess.run(
        [*NOX, "--session", session],
        cwd=ROOT,
        env=ONE_THREAD | os.environ,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    sys.stdout.buffer.write(result.stdout)
    sys.stdout.buffer.flush()
    return result.returncode == 0, time.monotonic() - start


def main() -> int:
    if sys.argv[1:]:
        return subprocess.call([*NOX, *sys.argv[1:]], cwd=ROOT)
    listed = json.loads(subprocess.check_output([*NOX, "--list", "--json"], cwd=ROOT))
    sessions = [entry["session"] for entry in listed]
    with ThreadPoolExecutor(2) as pool:
        results = dict(zip(sessions, pool.map(run, sessions), strict=True))
    print()
    for session, (passed, seconds) in results.items():
        print(f"{session:<26}{'passed' if passed else 'FAILED'}{seconds:6.0f} s")
    return int(not all(passed for passed, _ in results.values()))


if __name__ == "__main__":
    sys.exit(main())
