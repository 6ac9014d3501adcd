"""Training scripts as users write them. Each optimizer gets a process, and so a peak of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..harness import machine
from ..harness.store import Record
from . import gpu
from .cases import COMPILED, Program


def measure(case: Program, device: str) -> Record:
    """Return the seconds of a step and the peak memory, with ASDM2 and with AdamW."""
    record = {}
    backend = {"KERAS_BACKEND": case.interface.partition("-")[2]}
    for side in ("baseline", "ours"):
        with gpu.turn(device):
            printed = subprocess.check_output(
                [sys.executable, "-m", __name__, json.dumps([case, side == "ours", device])],
                env=os.environ | backend,
                cwd=Path(__file__).parents[2],
            )
        record[side], record[f"{side}_peak"] = json.loads(printed.splitlines()[-1])
    return record


def _keras(ours: bool) -> Callable[[int], Any]:
    import keras

    from asdm2.keras import ASDM2

    layers = [keras.layers.Dense(512, "gelu") for _ in range(6)]
    model = keras.Sequential([keras.Input((512,)), *layers])
    model.compile(ASDM2() if ours else keras.optimizers.AdamW(), "mse")
    x = np.random.default_rng(0).random((512, 512), np.float32)
    return lambda steps: model.fit(((x, x) for _ in range(steps)), shuffle=False, verbose=0)


def _torch(case: Program, ours: bool, on_gpu: bool) -> Callable[[int], Any]:
    import torch
    import transformers

    from asdm2.torch import ASDM2

    place = "cuda" if on_gpu else "cpu"
    model: Any
    torch.set_flush_denormal(True)
    if case.model == "gpt-2":
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).to(place)
        x = y = torch.randint(50257, (16, 1024) if on_gpu else (4, 128), device=place)
    else:
        config = transformers.ResNetConfig(num_labels=1000)
        model = transformers.ResNetForImageClassification(config)
        model.to(place, memory_format=torch.channels_last)
        x, y = torch.randn(256, 3, 224, 224, device=place), torch.arange(256, device=place)
    optimizer = (
        ASDM2(model.parameters(), compile=case.interface == COMPILED)
        if ours
        else torch.optim.AdamW(model.parameters(), fused=True)
    )

    def train(steps: int) -> None:
        for _ in range(steps):
            with torch.autocast(place, torch.bfloat16, enabled=on_gpu):
                loss = model(x, labels=y).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        if not loss.isfinite():  # This also waits for the device.
            raise RuntimeError("The loss is not finite, so the steps were not real ones.")

    return train


def _run(case: Program, ours: bool, device: str) -> tuple[float, int]:
    is_keras, on_gpu = case.interface.startswith("keras"), device == "gpu"
    train = _keras(ours) if is_keras else _torch(case, ours, on_gpu)
    if case.untimed:
        train(case.untimed if ours else 3)  # All of AdamW's later steps cost the same.
    clock = machine.clock(device)
    start = clock()
    train(case.steps)
    seconds = (clock() - start) / case.steps
    if on_gpu:
        return seconds, sys.modules["torch"].cuda.max_memory_allocated()
    # `getrusage` would count the peak of the process that started this one.
    status = Path("/proc/self/status").read_text()
    return seconds, 1024 * int(status.partition("VmHWM:")[2].split()[0])


if __name__ == "__main__":
    fields, is_ours, where = json.loads(sys.argv[1])
    print(json.dumps(_run(Program(*fields), is_ours, where)))
