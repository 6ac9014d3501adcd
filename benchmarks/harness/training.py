"""The order of minibatches and the steps at which a run is evaluated."""

import numpy as np


class Batches:
    """Row numbers of minibatches, from shuffled epochs. A seed fixes them for every optimizer."""

    def __init__(self, rows: int, batch: int, seed: int) -> None:
        self._rows, self._batch = rows, batch
        self._random = np.random.default_rng([seed, 1])
        self._queue = np.empty(0, np.int64)

    def draw(self, steps: int) -> np.ndarray:
        """Return the next batches, with shape (steps, batch)."""
        needed = steps * self._batch
        epochs = -((len(self._queue) - needed) // self._rows)
        fresh = [self._random.permutation(self._rows) for _ in range(epochs)]
        queue: np.ndarray = np.concatenate([self._queue, *fresh])
        self._queue = queue[needed:]
        return queue[:needed].reshape(steps, self._batch)


def checkpoints(length: int, limit: int) -> list[int]:
    """Return the steps to evaluate at, `length` among them, ending at `limit`.

    They grow by a tenth, which resolves large speed-ups, and up to `length` they are at most 4%
    of it apart, since that is where peers with a schedule reach their lowest loss.
    """
    steps = [max(1, length // 32)]
    while (step := steps[-1]) < limit:
        gap = max(1, step // 10)
        if step < length:
            steps.append(min(step + min(gap, max(1, length // 25)), length))
        else:
            steps.append(min(step + gap, limit))
    return steps
