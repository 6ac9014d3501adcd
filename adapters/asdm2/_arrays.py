"""The optimizer for array libraries without autodiff. `asdm2.numpy` and `asdm2.cupy` bind it."""

import os
from collections.abc import Callable, Iterable, Mapping
from operator import length_hint
from typing import Any, ClassVar, NamedTuple

import asdm2core as core
from asdm2core import Config, Info
from asdm2core._checks import check_callable, check_config
from asdm2core._compat import Array, Vector, array_namespace
from asdm2core._multipliers import checked_scalar

from . import _archive, _exchange, _fit
from ._buckets import Buckets
from ._complex import as_complex, as_real, is_complex
from ._tree import Tree


class _Group(NamedTuple):
    """What arrays must have in common to be packed together."""

    dtype: str
    multiplier: float
    own_decay: tuple[float, ...]  # empty for the config's, which a checkpoint may replace

    @classmethod
    def of(cls, array: Array, multiplier: Any, decay: Any) -> "_Group":
        own_decay = () if decay is None else (float(checked_scalar("weight_decay", decay)),)
        return cls(str(array.dtype), float(checked_scalar("multiplier", multiplier)), own_decay)


def _copy(buckets: Vector) -> Vector:
    return tuple(x * 1 for x in buckets)


class ArrayOptimizer:
    """ASDM2 for gradients that you compute yourself. It keeps its own copy of the parameters.

    Args:
        theta: The start: an array, or lists, tuples and dicts of arrays, nested at will.
        config: By default `Config()`.
        multiplier: Scales the steps of some arrays. It is shaped like `theta`, with a number for
            each array or for a whole container; 0 holds an array still.
        weight_decay: Likewise, in place of `config.weight_decay`.

    Attributes:
        config: The settings in use. Loading a checkpoint replaces them with its own.
        info: What the last step used, or None before the first.
    """

    _library: ClassVar[str]
    _array_types: ClassVar[tuple[type[Any], ...]]
    _to_host: ClassVar[Callable[[Array], Any]]  # a NumPy copy
    _bucket_size: ClassVar[int]
    _hooks: ClassVar[dict[str, Any]] = {}  # of `Backend`

    def __init__(
        self,
        theta: Any,
        config: Config | None = None,
        *,
        multiplier: Any = 1.0,
        weight_decay: Any = None,
    ) -> None:
        self.config = Config() if config is None else config
        check_config(self.config)
        self.info: Info | None = None
        self._tree = Tree(theta)
        arrays = self._tree.leaves(theta, "theta")
        if not arrays:
            raise ValueError("theta is empty. Pass at least one array.")
        self._shapes = [getattr(x, "shape", ()) for x in arrays]
        self._accepted: tuple[list[Any], list[Any]] = [], []  # the types and dtypes last checked
        self._complex = list(map(is_complex, arrays))
        arrays = self._as_real(arrays, "The caller")

        multipliers = self._tree.spread(multiplier, "multiplier")
        decays = self._tree.spread(weight_decay, "weight_decay")
        groups = list(map(_Group.of, arrays, multipliers, decays))
        self._buckets = Buckets([x.shape for x in arrays], groups, self._bucket_size)
        self._theta = self._buckets.pack(arrays)
        self._state = core.init(self._theta, self.config, backend=self._backend)

    @property
    def params(self) -> Any:
        """θ̄, the running average of θ, as new arrays in the containers of `theta`."""
        return self._unpacked(core.averaged(self._theta, self._state, backend=self._backend))

    @property
    def iterate(self) -> Any:
        """A copy of θ, the noisier point that `params` averages. Assign to it to change θ."""
        return self._unpacked(_copy(self._theta))

    @iterate.setter
    def iterate(self, theta: Any) -> None:
        pairs = zip(self._packed(theta, "iterate"), self._theta, strict=True)
        self._theta = tuple(self._backend.xp.astype(new, old.dtype) for new, old in pairs)

    @property
    def steps(self) -> int:
        """The number of calls of `step`, skipped ones included."""
        return int(self._state.calls)

    def step(
        self,
        grad: Callable[[Any], Any],
        hvp: Callable[[Any, Any], Any] | None = None,
        *,
        multiplier: Any = 1.0,
    ) -> Info:
        """Take one step on one minibatch. If `grad` raises, nothing has changed.

        Args:
            grad: Gives the gradient at a point shaped like `theta`, which it must not change. The
                presets call it several times, and it must then use the same batch and draws.
            hvp: `hvp(point, v)` gives the Hessian times v, for the paper's presets. By default a
                difference of `grad` does.
            multiplier: Scales this step, for a schedule.
        """
        check_callable(grad)
        scale = checked_scalar("multiplier", multiplier)
        groups, usual_decay = self._buckets.keys, self.config.weight_decay
        self._theta, self._state, info = core.step(
            self._theta,
            self._state,
            self.config,
            grad=self._on_buckets(grad, "grad"),
            hvp=None if hvp is None else self._on_buckets(hvp, "hvp"),
            multiplier=[scale * group.multiplier for group in groups],
            weight_decay=[g.own_decay[0] if g.own_decay else usual_decay for g in groups],
            backend=self._backend,
        )
        self.info = info
        return info

    def fit(
        self,
        loss_and_grad: Callable[[Any, Any], tuple[Any, Any]],
        batches: Iterable[Any],
        *,
        callback: Callable[[Any, Any], Any] | None = None,
        schedule: Callable[[int], float] | None = None,
        progress: bool = True,
    ) -> _fit.History:
        """Take one step for each batch.

        Args:
            loss_and_grad: `loss_and_grad(point, batch)` gives the loss and its gradient.
            batches: Anything iterable; its items go to `loss_and_grad` as they are.
            callback: `callback(optimizer, loss)` runs after each step. A true result stops.
            schedule: Gives a step's multiplier from `steps`.
            progress: Whether to show a progress bar, which needs tqdm.
        """
        history, run = _fit.History([], []), _fit.steps(self, loss_and_grad, batches, schedule)
        for loss, info in _fit.with_bar(run, length_hint(batches) or None) if progress else run:
            history.losses.append(loss)
            history.infos.append(info)
            if callback is not None and callback(self, loss):
                break
        return history

    def freeze(self) -> None:
        """Stop tuning: later steps keep the last β and λ, and cost one gradient."""
        self._state = core.freeze(self._state)

    def state_dict(self) -> dict[str, Any]:
        """What `export_state` gives, and θ by name under "theta", all copied to NumPy."""
        exported = core.export_state(
            self._buckets.unpack_state(self._state, self.config), self.config
        )
        exported["theta"] = dict(
            zip(self._tree.names, self._buckets.unpack(self._theta), strict=True)
        )
        to_host = type(self)._to_host
        for section in _archive.SECTIONS:
            exported[section] = {
                name: to_host(x) if isinstance(x, self._array_types) else x
                for name, x in exported[section].items()
            }
        return exported

    def load_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        """Take over θ, the state and the configuration. A misfit raises and changes nothing."""
        likes = dict(zip(self._tree.names, self._buckets.unpack(self._theta), strict=True))
        theta, state, config = _exchange.read(checkpoint, likes)
        state = self._buckets.pack_state(state, config)
        self._theta, self._state, self.config = self._buckets.pack(theta), state, config
        self.info = None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `state_dict` as an .npz file. An old file stays until the new one is whole."""
        _archive.write(self.state_dict(), path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Resume from a file that `save` wrote, in NumPy or CuPy."""
        self.load_state_dict(_archive.read(path))

    @property
    def _backend(self) -> core.Backend:
        # Not stored: a module would keep the optimizer from being copied or pickled.
        hooks: dict[str, Any] = {
            "xp": array_namespace(self._theta[0]),
            "layout": self._buckets.layout,
        }
        return core.Backend(**hooks | self._hooks, in_place=self.config.tuner == "slope")

    def _packed(self, tree: Any, source: str) -> Vector:
        return self._buckets.pack(self._as_real(self._tree.leaves(tree, source), source))

    def _unpacked(self, buckets: Vector) -> Any:
        pairs = zip(self._buckets.unpack(buckets), self._complex, strict=True)
        return self._tree.build([as_complex(x) if complex else x for x, complex in pairs])

    def _on_buckets(self, function: Callable[..., Any], name: str) -> Callable[..., Vector]:
        return lambda *points: self._packed(self._evaluated(function, name, list(points)), name)

    def _evaluated(self, function: Callable[..., Any], name: str, points: list[Vector]) -> Any:
        """On copies, since the function may keep its argument and the step overwrites θ."""
        return function(*(self._unpacked(_copy(point)) for point in points))

    def _as_real(self, arrays: list[Any], source: str) -> list[Any]:
        self._check(arrays, source)
        pairs = zip(arrays, self._complex, strict=True)
        return [as_real(x + 0j) if complex else x for x, complex in pairs]

    def _check(self, arrays: list[Any], source: str) -> None:
        """Packing would hide a wrong shape or dtype from the core's own checks."""
        if (
            list(map(type, arrays)) == self._accepted[0]
            and [x.dtype for x in arrays] == self._accepted[1]
            and [x.shape for x in arrays] == self._shapes
        ):
            return
        rows = zip(self._tree.names, arrays, self._shapes, self._complex, strict=True)
        for name, x, shape, complex in rows:
            if not isinstance(x, self._array_types):
                kind = f"{type(x).__module__.partition('.')[0]}.{type(x).__name__}"
                raise TypeError(
                    f"{source} gave a {kind} for {name}. Convert it with {self._library}.asarray, "
                    "or use the adapter for its library."
                )
            if x.shape != shape:
                raise ValueError(
                    f"{source} gave shape {x.shape} for {name}, which has shape {shape}. Give an "
                    "array of the parameter's own shape."
                )
            if not (
                array_namespace(x).isdtype(x.dtype, "real floating") or complex and is_complex(x)
            ):
                raise TypeError(
                    f"{source} gave dtype {x.dtype} for {name}. Cast it to float32 or float64."
                )
        self._accepted = list(map(type, arrays)), [x.dtype for x in arrays]
