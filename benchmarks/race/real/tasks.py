"""The real-size tasks, for one core and scaled up for a GPU. The models say what `shape` means."""

from dataclasses import replace
from functools import partial
from typing import Any

from ...harness.datasets import FASHION, STDLIB, TEXT
from ..task import Task
from . import rows

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_DISTILGPT2 = "distilbert/distilgpt2"
_task = partial(Task, tier="real")

_TASKS = (
    _task(
        "nanogpt", "torch", "nanoGPT's CPU run: 4 layers of 128 on Shakespeare's characters",
        TEXT, partial(rows.characters, context=64, held_out=384),
        steps=2000, batch=12, probe=64, held_out=384,
        shape=(65, 64, 4, 4, 128), guesses=(0.00316, 0.01, 0.00316), clip=1.0,
    ),
    _task(
        "decoder", "torch",
        "Decoder with RoPE, RMSNorm and SwiGLU, on less than one pass of Python's library as bytes",
        STDLIB, partial(rows.byte_windows, context=64), steps=520, batch=8, probe=32, held_out=160,
        shape=(4, 6, 192), guesses=(0.001, 0.00316, 0.00316), clip=1.0,
    ),
    _task(
        "resnet", "torch", "ResNet with BatchNorm, random shifts and flips, on Fashion-MNIST",
        FASHION, rows.garments, steps=1400, batch=64, probe=256, held_out=2048,
        shape=(32, 1), guesses=(0.01, 0.01, 0.01),
    ),
    _task(
        "flow", "torch", "U-Net trained by flow matching on Fashion-MNIST",
        FASHION, rows.garments_with_seeds, steps=1120, batch=32, probe=128, held_out=512,
        shape=(32,), guesses=(0.00316, 0.01, 0.01),
    ),
    _task(
        "words", "jax",
        "Skip-gram vectors of 128 for the 16,000 commonest words of Python's library",
        STDLIB, partial(rows.word_pairs, vocabulary=16_000, held_out=65_536),
        steps=8400, batch=1024, probe=16_384, held_out=65_536,
        shape=(16_000, 128), guesses=(0.01, 0.01, 0.01), hidden=False,
    ),
    _task(
        "encoder", "torch", "All of MiniLM-L6, to tell which of 16 packages some code is from",
        STDLIB, partial(rows.passages, model=_MINILM, context=16),
        steps=200, batch=16, probe=64, held_out=384,
        guesses=(0.000316, 0.000316, 0.000316), clip=1.0, pretrained=_MINILM,
    ),
    _task(
        "imagenet", "torch", "Three stages of an ImageNet ResNet-18, on CIFAR-10 at 64 x 64",
        "cifar10", rows.photographs, steps=240, batch=32, probe=64, held_out=512,
        shape=(3, 64), guesses=(0.00316, 0.00316, 0.00316), pretrained="timm/resnet18.a1_in1k",
    ),
    _task(
        "vit", "jax", "Vision transformer, 4 layers of 128 on 16 patches, on Fashion-MNIST",
        FASHION, rows.garments, steps=680, batch=64, probe=256, held_out=2048,
        shape=(7, 4, 128), guesses=(0.001, 0.00316, 0.00316), clip=1.0, set_aside=True,
    ),
    _task(
        "lstm", "jax", "LSTM of 256 units on Shakespeare's characters",
        TEXT, partial(rows.characters, context=48, held_out=768),
        steps=1080, batch=32, probe=128, held_out=768,
        shape=(65, 64, 256), guesses=(0.01, 0.01, 0.01), clip=1.0, set_aside=True,
    ),
    _task(
        "lora", "torch", "LoRA of rank 8 on distilgpt2's linear layers, on Shakespeare",
        TEXT, partial(rows.model_tokens, model=_DISTILGPT2, context=32, held_out=32),
        steps=80, batch=4, probe=4, held_out=32,
        shape=(8,), guesses=(0.00316, 0.00316, 0.00316), clip=1.0, pretrained=_DISTILGPT2,
        set_aside=True,
    ),
)  # fmt: skip
TASKS = {task.name: task for task in _TASKS}

QUICK = ["words", "nanogpt", "encoder", "resnet", "flow"]  # The longest start first.

_GPU: dict[str, dict[str, Any]] = {
    "nanogpt": {
        "summary": "GPT-2's 12 layers of 768, on less than one pass of Python's library",
        "dataset": STDLIB, "prepare": partial(rows.token_windows, context=1024, vocabulary=50_304),
        "steps": 160, "batch": 16, "probe": 16, "held_out": 32,
        "shape": (50_304, 1024, 12, 12, 768), "guesses": (0.001, 0.001, 0.001),
    },
    "decoder": {
        "prepare": partial(rows.byte_windows, context=256),
        "steps": 1200, "batch": 32, "held_out": 256, "shape": (8, 8, 512),
    },
    "resnet": {"steps": 4000, "batch": 256, "probe": 1024, "held_out": 10_000, "shape": (128, 2)},
    "flow": {"steps": 4000, "batch": 256, "held_out": 2048, "shape": (128,)},
    "words": {
        "summary": "Skip-gram vectors of 300 for the 16,000 commonest words of Python's library",
        "batch": 4096, "shape": (16_000, 300),
    },
    "encoder": {
        "prepare": partial(rows.passages, model=_MINILM, context=32),
        "steps": 1000, "batch": 32, "probe": 512, "held_out": 2048,
    },
    "imagenet": {
        "summary": "An ImageNet ResNet-18, on CIFAR-10 at 224 x 224",
        "steps": 600, "batch": 64, "probe": 512, "held_out": 1000, "shape": (4, 224),
    },
    "vit": {
        "summary": "Vision transformer, 8 layers of 384 on 49 patches, on Fashion-MNIST",
        "steps": 3000, "batch": 256, "held_out": 4096, "shape": (4, 8, 384),
    },
    "lstm": {
        "summary": "LSTM of 1,024 units on Shakespeare's characters",
        "batch": 128, "shape": (65, 256, 1024),
    },
    "lora": {
        "summary": "LoRA of rank 16 on distilgpt2's linear layers, on Shakespeare",
        "prepare": partial(rows.model_tokens, model=_DISTILGPT2, context=128, held_out=128),
        "steps": 600, "batch": 16, "probe": 32, "held_out": 128, "shape": (16,),
    },
}  # fmt: skip
SCALED_UP = {name: replace(task, **_GPU[name]) for name, task in TASKS.items()}
