"""Turning raw data into the real-size tasks' rows, with those to hold out last."""

import re
from collections import Counter

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...harness.datasets import Rows, intensities, standardize
from ..task import shuffled

PACKAGES = 16  # The classes of the text encoder's task.
NEIGHBOURS = 2  # On each side of a word.


def _next_tokens(windows: np.ndarray) -> Rows:
    return Rows(windows[:, :-1], windows[:, 1:])


def _windows(tokens: np.ndarray, context: int) -> Rows:
    """Cut a text into rows that do not overlap."""
    return shuffled(_next_tokens(sliding_window_view(tokens, context + 1)[::context]))


def _last_tenth_held_out(tokens: np.ndarray, context: int, held_out: int) -> Rows:
    """Train at every offset of nine tenths, as nanoGPT does, and spread the rest's rows evenly."""
    train, rest = (
        sliding_window_view(part, context + 1) for part in np.split(tokens, [len(tokens) * 9 // 10])
    )
    order = np.random.default_rng(0).permutation(len(train))
    spread = np.linspace(0, len(rest) - 1, held_out).astype(int)
    return _next_tokens(np.concatenate([train[order], rest[spread]]))


def characters(raw: Rows, context: int, held_out: int) -> Rows:
    """Return a text's characters, numbered from 0."""
    codes = np.unique(raw.x, return_inverse=True)[1].astype(np.uint8)
    return _last_tenth_held_out(codes, context, held_out)


def byte_windows(raw: Rows, context: int) -> Rows:
    """Return a text's bytes."""
    return _windows(raw.x, context)


def _ranks(words: list[bytes], vocabulary: int) -> np.ndarray:
    """Number words by their frequency. All rare ones share the last number."""
    rank = {word: i for i, (word, _) in enumerate(Counter(words).most_common(vocabulary - 1))}
    return np.array([rank.get(word, vocabulary - 1) for word in words], np.int32)


def token_windows(raw: Rows, context: int, vocabulary: int) -> Rows:
    """Return a program's names, numbers, marks and runs of white space."""
    tokens = re.findall(rb" ?[A-Za-z]+| ?\d+|\s+|.", raw.x.tobytes())
    return _windows(_ranks(tokens, vocabulary), context)


def word_pairs(raw: Rows, vocabulary: int, held_out: int) -> Rows:
    """Return each word with each of its neighbours. Rare words are dropped, as in word2vec."""
    words = _ranks(re.findall(rb"[a-z]{2,}", raw.x.tobytes().lower()), vocabulary + 1)
    windows = sliding_window_view(words[words < vocabulary], NEIGHBOURS + 1)
    # Passages are held out whole, or a pair would be trained on in its other order.
    aside = np.arange(len(windows)) // 1000 % 20 == 0

    def pairs(part: np.ndarray) -> Rows:
        first, later = np.repeat(part[:, 0], NEIGHBOURS), part[:, 1:].ravel()
        return shuffled(Rows(np.concatenate([first, later]), np.concatenate([later, first])))

    parts = pairs(windows[~aside]), pairs(windows[aside]).take(slice(held_out))
    return Rows(*map(np.concatenate, zip(*parts, strict=True)))


def _tokenized(text: np.ndarray, model: str) -> np.ndarray:
    from tokenizers import Tokenizer  # Only the fine-tunes need it.

    tokenizer = Tokenizer.from_pretrained(model)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    encoded = tokenizer.encode(text.tobytes().decode(errors="replace"), add_special_tokens=False)
    return np.array(encoded.ids)


def model_tokens(raw: Rows, model: str, context: int, held_out: int) -> Rows:
    """Return a text in a pretrained model's tokens."""
    return _last_tenth_held_out(_tokenized(raw.x, model), context, held_out)


def passages(raw: Rows, model: str, context: int) -> Rows:
    """Return as many passages of each of the largest packages, with the package as the class."""
    largest = np.argsort(-np.bincount(raw.y), kind="stable")[:PACKAGES]
    texts = [_tokenized(raw.x[raw.y == package], model) for package in largest]
    groups = [_windows(text, context).x for text in texts]
    each = min(map(len, groups))
    x = np.concatenate([group[:each] for group in groups])
    return shuffled(Rows(x, np.repeat(np.arange(PACKAGES), each)))


def garments(raw: Rows) -> Rows:
    """Return Fashion-MNIST with one channel, from -1 to 1. Its test set comes last."""
    return Rows(2 * intensities(raw.x)[:, None] - 1, raw.y.astype(np.int64))


def garments_with_seeds(raw: Rows) -> Rows:
    """Return Fashion-MNIST with a random number for each image in place of its class."""
    return Rows(garments(raw).x, np.random.default_rng(0).integers(2**31, size=len(raw.x)))


def photographs(raw: Rows) -> Rows:
    """Return CIFAR-10 with standardized channels, channels first."""
    x = standardize(raw.x.reshape(-1, 3)).reshape(raw.x.shape).transpose(0, 3, 1, 2)
    return Rows(np.ascontiguousarray(x), raw.y.astype(np.int64))
