"""Lint, types and tests. `python scripts/check.py` installs nox and runs them all.

Each backend is tested in an environment that has no other, so a stray import fails.
"""

from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"  # which links gigabytes of PyTorch that pip would copy
nox.options.reuse_venv = "yes"

TORCH = "torch==2.16.0"
LONG_RUNS = "tests/backends/test_long_runs.py"
CORE_TOOLS = ["array-api-strict", "autograd", "hypothesis"]
LOWEST = ["numpy", "torch", "jax", "keras", "lightning", "accelerate", "transformers"]
KERAS = ["tests/keras", "tests/backends/test_keras.py"]
TRAINERS = ["peft", "trl", "skorch", "stable-baselines3"]
BENCHMARKS = ["--requirement", "benchmarks/requirements.txt"]

# What each session installs, and what it runs. The longest come first.
SUITES = {
    "jax": (
        [".[jax,keras]", "flax", "equinox", "orbax-checkpoint", "scikit-learn"],
        ["tests/jax", "tests/backends/test_jax.py", LONG_RUNS, *KERAS],
    ),
    "torch": (
        [".[lightning,transformers,keras]", TORCH, "scikit-learn", "prodigyopt", *TRAINERS],
        ["tests/torch", "tests/backends/test_torch.py", "tests/trainers", *KERAS],
    ),
    "numpy": (
        [".[numpy,plot]", *CORE_TOOLS],
        ["tests/core", "tests/arrays", "tests/parity", "tests/backends/test_numpy.py"],
    ),
    "benchmarks": (
        [".", TORCH, "psutil", *BENCHMARKS],
        ["tests/benchmarks", "tests/soak", "tests/backends/test_moves.py"],
    ),
    "packaging": (["pip"], ["tests/packaging"]),
    "array-api-strict": ([".", "array-api-strict"], ["tests/backends/test_strict.py"]),
    "cupy": ([".[cupy-cuda12,demo]"], ["tests/backends/test_cupy.py"]),
}


def install(session: nox.Session, *requirements: str) -> None:
    # uv compiles no module. Each must be compiled only once, however many processes import it.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    session.install(*requirements)


def add_suite(name: str, requirements: list[str], paths: list[str]) -> None:
    def suite(session: nox.Session) -> None:
        install(session, "pytest", *requirements)
        # These tests spend their time compiling, and run little.
        quick = {"XLA_FLAGS": "--xla_backend_optimization_level=0"} if name == "jax" else {}
        session.run("pytest", "--quiet", *paths, *session.posargs, env=quick)

    suite.__doc__ = f"Run {', '.join(paths)}."
    nox.session(name=name)(suite)


for name, (requirements, paths) in SUITES.items():
    add_suite(name, requirements, paths)


@nox.session
def types(session: nox.Session) -> None:
    """Check the source with mypy, against the frameworks' own annotations."""
    extras = ".[numpy,plot,jax,lightning,transformers]"
    install(session, "mypy~=2.5.0", extras, TORCH, "array-api-strict")
    session.run("mypy", "asdm2core", "adapters/asdm2", "scripts")


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and look for tests that no session runs."""
    install(session, "ruff~=0.17.8")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    claimed = [path for _, paths in SUITES.values() for path in paths]
    for file in Path("tests").rglob("test_*.py"):
        if not any(map(file.is_relative_to, claimed)):
            session.error(f"No session runs {file}. Add it to SUITES.")


@nox.session(default=False)
def slow(session: nox.Session) -> None:
    """Run the tests that take minutes."""
    suites = [suite for name, suite in SUITES.items() if name != "cupy"]
    install(session, "pytest", *(x for requirements, _ in suites for x in requirements))
    paths = dict.fromkeys(path for _, paths in suites for path in paths)
    session.run("pytest", "-m", "slow", *paths, *session.posargs)


@nox.session(default=False)
def lowest(session: nox.Session) -> None:
    """Run the adapters' tests on the lowest versions that pyproject.toml allows."""
    project = nox.project.load_toml("pyproject.toml")["project"]
    extras = [project["dependencies"], *map(project["optional-dependencies"].get, LOWEST)]
    pins = {x.replace(">=", "==") for extra in extras for x in extra if not x.startswith("asdm2")}
    install(session, "pytest", ".", "scikit-learn", *sorted(pins))
    paths = [f"tests/backends/test_{name}.py" for name in ("numpy", "torch", "jax", "keras")]
    paths += ["tests/torch", *(f"tests/trainers/test_{x}.py" for x in ("accelerate", "lightning"))]
    # Old releases warn of each other.
    session.run("pytest", "--quiet", "-W", "ignore", *paths, *session.posargs)
