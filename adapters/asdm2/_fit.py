"""The training loop behind `ASDM2.fit`."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from asdm2core import Info

if TYPE_CHECKING:
    from ._arrays import ArrayOptimizer


class History(NamedTuple):
    """One entry for each step, left on the device. `plot_run(*history)` draws it."""

    losses: list[Any]
    """The batch's loss at θ, before the step. The loss at `params` is usually lower."""
    infos: list[Info]


def steps(
    optimizer: "ArrayOptimizer",
    loss_and_grad: Callable[[Any, Any], tuple[Any, Any]],
    batches: Iterable[Any],
    schedule: Callable[[int], float] | None,
) -> Iterator[tuple[Any, Info]]:
    """Take a step for each batch, and give its loss and what it used."""
    for batch in batches:
        losses: list[Any] = []

        def grad(point: Any, batch: Any = batch, losses: list[Any] = losses) -> Any:
            result = loss_and_grad(point, batch)
            if not (isinstance(result, tuple) and len(result) == 2 and _is_scalar(result[0])):
                raise TypeError(
                    "loss_and_grad must return the pair (loss, gradient), with a scalar loss, "
                    f"but it gave a {type(result).__name__} that is not one."
                )
            losses.append(result[0])
            return result[1]

        multiplier = 1.0 if schedule is None else schedule(optimizer.steps)
        info = optimizer.step(grad, multiplier=multiplier)
        yield losses[0], info


def with_bar(run: Iterable[tuple[Any, Info]], total: int | None) -> Iterator[tuple[Any, Info]]:
    """Show progress. Values are read from the device only when the bar is redrawn."""
    from tqdm.auto import tqdm

    with tqdm(total=total, unit="step", mininterval=0.5) as bar:
        for loss, info in run:
            if bar.update() or bar.n == total:
                bar.set_postfix(loss=float(loss), rate=float(info.rate))
            yield loss, info


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float) or getattr(value, "shape", None) == ()
