"""Compare ASDM2 with the classic methods on a small problem. Stored results are not run again."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from ..harness import command, sweep
from ..harness.datasets import fingerprint
from ..harness.jobs import Job
from ..harness.store import Key, Record, Store
from ..paper.methods import DEFAULTS
from ..paper.published import PRESETS
from . import measure, report


def _plan(
    args: argparse.Namespace, path: Path, store: Store, shared: Key, versions: dict[str, str]
) -> Iterator[Job]:
    def jobs(
        name: str, version: object, seeds: int, work: Callable[..., Record], entrant: object
    ) -> Iterator[Job]:
        for seed in range(seeds):
            key = {**shared, "method": name, "version": version, "seed": seed}
            if store.get(key) is None:
                run = partial(work, path, entrant, args.passes, seed, args.device)
                yield Job(f"{name} {version}, seed {seed}", run, partial(store.add, key))

    for ours in args.ours:
        work = partial(ours.run, measure.minibatch)
        yield from jobs(ours.name, versions[ours.name], args.seeds, work, ours.config)
    for name in measure.FULL_BATCH:
        yield from jobs(name, None, args.seeds, measure.full_batch, name)
    for name, method in DEFAULTS.items():
        losses, guess = report.swept(store, shared, name), report.FIRST_GUESSES[name]
        best = sweep.best_rate(losses, guess)
        for rate in sweep.missing_rates(losses, guess) if best is None else [best]:
            seeds = 1 if best is None else args.seeds
            yield from jobs(name, rate, seeds, measure.minibatch, method._replace(rate=rate))


def main(argv: Sequence[str] | None = None) -> int:
    """Run what is missing, print the table, and return the exit status."""
    parser = command.parser("classics", __doc__, seeds=3, ours=list(PRESETS))
    parser.add_argument(
        "--passes", type=command.positive, default=2000, metavar="N", help="over the data (2000)"
    )
    args = command.parse(parser, argv)
    path = command.locate([measure.DATASET], args.data)[measure.DATASET]
    store = Store(args.results / report.FILE)
    shared = {"budget": args.passes, "data": fingerprint(path)}
    versions = {setting.name: setting.version("jax") for setting in args.ours}
    status = command.execute(partial(_plan, args, path, store, shared, versions), args)
    print(report.comparison(report.gather(store, shared)))
    return status


if __name__ == "__main__":
    sys.exit(main())
