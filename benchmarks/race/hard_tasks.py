"""Small JAX tasks in regimes that the race's nine leave out, and that suit the default least."""

from ..harness.datasets import TEXT, Rows
from .tasks import Task, classes, small_digits, words


def _few_measurements(raw: Rows) -> Rows:
    """Predict the last two of Letter's features from the rest."""
    x = classes(raw).x[:512]
    return Rows(x[:, :-2], x[:, -2:])


def _word_pairs(raw: Rows) -> Rows:
    x, y = words(raw)
    return Rows(x[:, -1], y)


_TASKS = (
    Task(
        "logistic", "jax", "Logistic regression on 14 x 14 MNIST", "mnist", small_digits,
        steps=2000, batch=32, probe=16_384, held_out=4096,
    ),
    Task(
        "bigram", "jax", "Next word from one embedding of 16, 1,000 words, on Shakespeare",
        TEXT, _word_pairs, steps=2000, batch=128, probe=4096, held_out=2048,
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
HARD_TASKS = {task.name: task for task in _TASKS}
