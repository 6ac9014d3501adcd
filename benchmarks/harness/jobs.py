"""Run what a plan still lacks in worker processes, storing each result as it arrives."""

import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any, NamedTuple

from tqdm import tqdm

from . import machine
from .store import Record


class Job(NamedTuple):
    """One measurement. `work` runs in a worker, and `keep` receives its result in the parent."""

    name: str
    work: Callable[[], Record]
    keep: Callable[[Record], None]


class Outcome(NamedTuple):
    """The names of the jobs that raised, and of those that the time budget left undone."""

    failed: list[str]
    left: list[str]


def _new_worker() -> ProcessPoolExecutor:
    # A pool for each worker, so that a crash costs one job. JAX and CUDA do not survive a fork.
    return ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn"))


def _perform(work: Callable[[], Record], device: str) -> dict[str, Any]:
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    return {**result, "job_seconds": seconds, "machine": machine.describe(device)}


def run(
    plan: Callable[[], Iterable[Job]],
    *,
    workers: int = 1,
    device: str = "cpu",
    budget: float | None = None,
) -> Outcome:
    """Run jobs in the order of `plan`, for at most `budget` seconds.

    `plan` lists the jobs that have no stored result and can start now. It is asked again after
    each result, so one result can call for more jobs. A job that fails is reported and skipped.
    """
    os.environ.update(machine.worker_environment(device))
    start = time.monotonic()
    strangers = set(multiprocessing.active_children())
    idle = [_new_worker() for _ in range(workers)]
    busy: dict[Future[Record], tuple[Job, ProcessPoolExecutor]] = {}
    started: set[str] = set()
    failed: list[str] = []
    try:
        with tqdm(unit="run", mininterval=2) as bar:
            while True:
                waiting = [job for job in plan() if job.name not in started]
                bar.total = len(started) + len(waiting)
                seconds_left = None if budget is None else start + budget - time.monotonic()
                out_of_time = seconds_left is not None and seconds_left <= 0
                if out_of_time or not (waiting or busy):
                    unfinished = [job for job, _ in busy.values()] + waiting
                    return Outcome(failed, [job.name for job in unfinished])
                for job in waiting[: len(idle)]:
                    worker = idle.pop()
                    busy[worker.submit(_perform, job.work, device)] = job, worker
                    started.add(job.name)
                for future in wait(busy, seconds_left, FIRST_COMPLETED).done:
                    job, worker = busy.pop(future)
                    error = future.exception()
                    if error is None:
                        job.keep(future.result())
                    else:
                        failed.append(job.name)
                        bar.write(
                            f"{job.name} failed:\n{''.join(traceback.format_exception(error))}"
                        )
                    idle.append(_new_worker() if isinstance(error, BrokenProcessPool) else worker)
                    bar.update()
    finally:
        for process in set(multiprocessing.active_children()) - strangers:
            process.kill()
        for worker in idle + [worker for _, worker in busy.values()]:
            worker.shutdown()
