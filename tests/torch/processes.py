"""Runs functions on two gloo processes that talk over loopback."""

import os
import sys
import traceback
from datetime import timedelta

import torch
from torch import distributed, multiprocessing

WORLD = 2


def run_all(cases, folder):
    """Start the processes once, run each `case(rank, folder)`, and return the failures by name."""
    multiprocessing.spawn(_work, (cases, folder), nprocs=WORLD)
    return {
        name: "\n".join(path.read_text() for path in folder.glob(f"{name}.*.failure"))
        for name in cases
    }


def _work(rank, cases, folder):
    os.environ.update(
        GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
        CUDA_VISIBLE_DEVICES="",
        ACCELERATE_USE_CPU="1",
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="0",  # unused: the group below meets through a file
        **dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)),
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(WORLD)),
    )
    torch.set_num_threads(1)
    distributed.init_process_group(
        "gloo", (folder / "store").as_uri(), timedelta(seconds=60), WORLD, rank
    )
    for name, case in cases.items():
        torch.manual_seed(0)
        try:
            case(rank, folder)
        except Exception:
            (folder / f"{name}.{rank}.failure").write_text(traceback.format_exc())
    distributed.destroy_process_group()
