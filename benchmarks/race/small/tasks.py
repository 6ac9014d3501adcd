"""The small tier's tasks: their data, their sizes and their framework."""

import re
from collections import Counter

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from ...harness.datasets import TEXT, Rows, intensities, standardize
from ..real.rows import photographs
from ..task import Task, shuffled

CHARACTERS = 65
CONTEXT = 32
WORDS = 1000
WORD_CONTEXT = 3


def classes(raw: Rows) -> Rows:
    """Return standardized features with classes."""
    return shuffled(Rows(standardize(raw.x), raw.y.astype(np.int64)))


def _scores(raw: Rows) -> Rows:
    return shuffled(Rows(standardize(raw.x), standardize(raw.y[:, None])))


def digits(raw: Rows) -> Rows:
    """Return MNIST as 28 x 28 intensities with classes."""
    return shuffled(Rows(intensities(raw.x), raw.y.astype(np.int64)))


def small_digits(raw: Rows) -> Rows:
    """Return MNIST as 196 intensities with classes."""
    x, y = digits(raw)
    return Rows(x.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(-1, 196), y)


def _own_targets(raw: Rows) -> Rows:
    x = small_digits(raw).x
    return Rows(x, x)


def _turned_digits(raw: Rows) -> Rows:
    """The last 16,000 digits, which pre-training does not see, turned by 45 degrees."""
    x, y = digits(raw.take(slice(-16_000, None)))
    return Rows(ndimage.rotate(x, 45, axes=(1, 2), reshape=False, order=1), y)


def _characters(raw: Rows) -> Rows:
    codes = np.unique(raw.x, return_inverse=True)[1]
    windows = sliding_window_view(codes, CONTEXT + 1)[::CONTEXT]
    return shuffled(Rows(windows[:, :-1], windows[:, 1:]))


def words(raw: Rows) -> Rows:
    """Each word or mark with those before it. All rare words share the last code."""
    text = re.findall(r"[a-z']+|[^a-z'\s]", raw.x.tobytes().decode().lower())
    code = {word: rank for rank, (word, _) in enumerate(Counter(text).most_common(WORDS - 1))}
    codes = np.array([code.get(word, WORDS - 1) for word in text])
    windows = sliding_window_view(codes, WORD_CONTEXT + 1)
    return shuffled(Rows(windows[:, :-1], windows[:, -1]))


def _few_measurements(raw: Rows) -> Rows:
    """Predict the last two of Letter's features from the rest."""
    x = classes(raw).x[:512]
    return Rows(x[:, :-2], x[:, -2:])


def _word_pairs(raw: Rows) -> Rows:
    x, y = words(raw)
    return Rows(x[:, -1], y)


_USUAL = (
    Task(
        "sigmoid", "jax", "Sigmoid classifier 16-32-26 on Letter", "letter", classes,
        steps=20_000, batch=256, probe=8192, held_out=4000,
    ),
    Task(
        "relu", "torch", "ReLU classifier 196-96-96-10 on 14 x 14 MNIST", "mnist", small_digits,
        steps=3000, batch=128, probe=8192, held_out=4096,
    ),
    Task(
        "autoencoder", "jax", "Sigmoid autoencoder 196-128-64-16 and back on 14 x 14 MNIST",
        "mnist", _own_targets, steps=3000, batch=128, probe=2048, held_out=1024,
    ),
    Task(
        "cnn", "torch", "Three convolutions with BatchNorm on 5,000 images of CIFAR-10",
        "cifar10", photographs, steps=500, batch=64, probe=512, held_out=512, revision=2,
    ),
    Task(
        "transformer", "torch",
        "Character transformer, 2 layers of width 48, on Shakespeare; a row is 32 characters",
        TEXT, _characters, steps=800, batch=16, probe=128, held_out=64,
    ),
    Task(
        "embedding", "jax", "Next word from 3 embeddings of 32, 1,000 words, on Shakespeare",
        TEXT, words, steps=2500, batch=256, probe=4096, held_out=2048,
    ),
    Task(
        "recurrent", "jax", "GRU of 48 units that reads MNIST row by row", "mnist", digits,
        steps=1200, batch=64, probe=1024, held_out=512, set_aside=True,
    ),
    Task(
        "regression", "torch", "GELU regression 11-64-64-1 on Wine Quality", "wine", _scores,
        steps=5000, batch=128, probe=3900, held_out=998, set_aside=True,
    ),
    Task(
        "finetune", "torch", "A CNN trained on MNIST, fine-tuned on digits turned by 45 degrees",
        "mnist", _turned_digits, steps=500, batch=64, probe=1024, held_out=512, set_aside=True,
    ),
)  # fmt: skip
# Regimes that the others leave out, picked because the default was weak in them.
_HARD = (
    Task(
        "logistic", "jax", "Logistic regression on 14 x 14 MNIST", "mnist", small_digits,
        steps=2000, batch=32, probe=16_384, held_out=4096, hidden=False,
    ),
    Task(
        "bigram", "jax", "Next word from one embedding of 16, 1,000 words, on Shakespeare",
        TEXT, _word_pairs, steps=2000, batch=128, probe=4096, held_out=2048, hidden=False,
    ),
    Task(
        "tiny-batch", "jax", "ReLU classifier 16-48-26 on Letter", "letter", classes,
        steps=6000, batch=2, probe=8192, held_out=4000,
    ),
    Task(
        "full-batch", "jax", "Tanh regression 14-32-32-2 on 256 rows of Letter", "letter",
        _few_measurements, steps=2000, batch=256, probe=256, held_out=256,
    ),
    Task(
        "low-rank", "jax", "Adapters of rank 4, one factor at 0, on a fixed random ReLU network",
        "mnist", small_digits, steps=600, batch=32, probe=4096, held_out=2048,
    ),
)  # fmt: skip
TASKS = {task.name: task for task in _USUAL + _HARD}
HARD = [task.name for task in _HARD]
