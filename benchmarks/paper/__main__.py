"""Run the paper's problems with its methods. Stored results are not run again."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from functools import partial

from asdm2core import Config

from ..harness import command
from ..harness.datasets import fingerprint
from ..harness.jobs import Job
from ..harness.store import Key, Store
from . import measure, report
from .methods import DEFAULTS, Classic
from .published import AUTOENCODERS, CLASSIFIERS, METHODS, PRESETS, PROBLEMS, TUNED

_GROUPS = {"classifiers": CLASSIFIERS, "autoencoders": AUTOENCODERS, "all": PROBLEMS}


def _columns(problem: str, args: argparse.Namespace) -> dict[str, tuple[Classic | Config, str]]:
    """Return each column's optimizer and version."""
    classics: dict[str, Classic] = {}
    if "tuned" in args.peers:
        tuned = zip(METHODS, TUNED[problem], strict=True)
        classics |= {f"{name}/o": Classic(name, *setting) for name, setting in tuned}
    if "defaults" in args.peers:
        classics |= {f"{name}/d": DEFAULTS[name] for name in METHODS}
    return {
        **{s.name: (s.config, s.version("jax")) for s in args.ours},
        **{name: (method, f"{method.rate}, {method.decay}") for name, method in classics.items()},
    }


def _jobs(args: argparse.Namespace, store: Store) -> Iterator[tuple[Key, Job]]:
    names = dict.fromkeys(name for word in args.problems for name in _GROUPS.get(word, [word]))
    paths = command.locate(filter(None, (PROBLEMS[name].dataset for name in names)), args.data)
    ours = {setting.name: setting for setting in args.ours}
    for name in names:
        dataset = PROBLEMS[name].dataset
        path = paths[dataset] if dataset else None
        steps = min(PROBLEMS[name].steps, args.max_steps or sys.maxsize)
        shared = {"problem": name, "steps": steps, "data": path and fingerprint(path)}
        for column, (entrant, version) in _columns(name, args).items():
            for seed in range(args.seeds):
                key = {**shared, "column": column, "version": version, "seed": seed}
                work = partial(measure.run, name, path, entrant, steps, seed, args.device)
                if column in ours:
                    work = partial(ours[column].run, work)
                yield key, Job(f"{name}, {column}, seed {seed}", work, partial(store.add, key))


def main(argv: Sequence[str] | None = None) -> int:
    """Run what is missing, print the final losses, and return the exit status."""
    parser = command.parser("paper", __doc__, seeds=3, ours=list(PRESETS))
    add = parser.add_argument
    add("--problems", nargs="+", choices=[*_GROUPS, *PROBLEMS], default=["classifiers"])
    both = ["tuned", "defaults"]
    add("--peers", nargs="*", choices=both, default=both, help="Table II's settings, the defaults")
    add("--max-steps", type=command.positive, metavar="N", help="shorten longer runs to N steps")
    args = command.parse(parser, argv)

    store = Store(args.results / report.FILE)
    jobs = sorted(_jobs(args, store), key=lambda entry: entry[0]["seed"])
    status = command.execute(lambda: (job for key, job in jobs if store.get(key) is None), args)
    print(report.losses(report.gather(filter(None, (store.get(key) for key, _ in jobs)))))
    return status


if __name__ == "__main__":
    sys.exit(main())
