"""The options that every benchmark takes, and running its plan under them."""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from . import datasets, jobs, settings
from .store import RESULTS


def _setting(spec: str) -> settings.Setting:
    try:
        return settings.parse(spec)
    except (TypeError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def positive(text: str) -> int:
    """Read a count."""
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def _device(name: str) -> str:
    return "gpu" if name == "cuda" else name


def parser(
    name: str, about: str | None, seeds: int | None, ours: list[str]
) -> argparse.ArgumentParser:
    """Return a parser with the shared options."""
    shared = argparse.ArgumentParser(f"python -m benchmarks.{name}", description=about)
    add = shared.add_argument
    add("--data", type=Path, metavar="DIR", help="read the data from DIR instead of downloading it")
    add("--results", type=Path, default=RESULTS, metavar="DIR", help="where raw results are kept")
    add("--seeds", type=positive, default=seeds, metavar="N", help="seeds 0 to N-1")
    add("--jobs", type=positive, default=1, metavar="N", help="single-threaded workers (1)")
    add("--device", type=_device, choices=["cpu", "gpu"], default="cpu", help="cuda means gpu")
    add("--budget", type=positive, metavar="SECONDS", help="stop then; the next call resumes")
    add(
        "--ours",
        type=_setting,
        nargs="*",
        default=[_setting(spec) for spec in ours],
        metavar="SETTING",
        help=f"settings of ASDM2 ({' '.join(ours)}), each {settings.SYNTAX}",
    )
    return shared


def parse(shared: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """Read the command line."""
    args = shared.parse_args(argv)
    names = [setting.name for setting in args.ours]
    if len(set(names)) < len(names):
        shared.error(f"two of the settings {names} share a name; rename one")
    return args


def locate(names: Iterable[str], folder: Path | None) -> dict[str, Path]:
    """Find or download the data before any worker needs it."""
    try:
        return {name: datasets.locate(name, folder) for name in names}
    except FileNotFoundError as error:
        sys.exit(str(error))


def execute(plan: Callable[[], Iterable[jobs.Job]], args: argparse.Namespace) -> int:
    """Run the plan, say what is missing, and return the exit status: 1 if a job failed."""
    failed, left = jobs.run(plan, workers=args.jobs, device=args.device, budget=args.budget)
    if left:
        print(f"Out of time with {len(left)} runs or more to go. The same command resumes.")
    if failed:
        print(f"Failed, with their errors above: {'; '.join(failed)}")
    return int(bool(failed))
