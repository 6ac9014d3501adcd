"""Problems, settings and assertions that the tests of the core and of the adapters share."""

from typing import Any, NamedTuple

import numpy as np
import pytest

from asdm2core import Config, averaged, export_state, init, step

PRESETS = {"b": Config.paper("b"), "n": Config.paper("n")}
CONFIGS = {"default": Config(), **PRESETS}


def each(name, options):
    """Parametrize over the values of a dict, under their keys."""
    return pytest.mark.parametrize(name, options.values(), ids=options)


each_preset, each_config = each("config", PRESETS), each("config", CONFIGS)
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


class Regression:
    """Noisy least squares on a matrix of 3 by 2, in batches of 8 that depend on the step alone."""

    def __init__(self, dtype="float64", noise=0.1):
        rng = np.random.default_rng(0)
        self.x = rng.standard_normal((256, 3)).astype(dtype)
        self.target = rng.standard_normal((3, 2)).astype(dtype)
        self.y = self.x @ self.target + noise * rng.standard_normal((256, 2)).astype(dtype)
        self.start = np.zeros_like(self.target)

    def grad(self, t, scale=1.0):
        rows = slice(t % 32 * 8, t % 32 * 8 + 8)
        x, y = self.x[rows], self.y[rows]
        return lambda w: scale * (x.T @ (x @ w - y) / 4)

    def move_target(self):
        self.target, self.y = -self.target, -self.y

    def error(self, w):
        """The distance to the target, as a share of the start's."""
        return np.linalg.norm(w - self.target) / np.linalg.norm(self.target)


class Bowl:
    """A noisy quadratic over arrays of any shapes, in any library. Its minimum is at 1."""

    def __init__(self, shapes, dtype="float64", convert=np.asarray):
        rng = np.random.default_rng(0)

        def draw(low, high):
            return [convert(np.asarray(rng.uniform(low, high, shape), dtype)) for shape in shapes]

        self.start, self.curvatures = draw(-1, 0), draw(0.5, 2)
        self.centers = [draw(0.9, 1.1) for _ in range(7)]

    def grad(self, t, scale=1.0):
        def gradient(theta):
            terms = zip(self.curvatures, theta, self.centers[t % 7], strict=True)
            return [scale * (h * (x - center)) for h, x, center in terms]

        return gradient


class Run(NamedTuple):
    """A point in a run of the core. Going on from it leaves it as it is."""

    theta: Any
    state: Any
    config: Config
    infos: tuple = ()

    @classmethod
    def start(cls, theta, config):
        return cls(theta, init(theta, config), config)

    def step(self, grad, **options):
        theta, state, info = step(self.theta, self.state, self.config, grad=grad, **options)
        return Run(theta, state, self.config, (*self.infos[-999:], info))

    def train(self, problem, steps, scale=1.0, **options):
        run = self
        for _ in range(steps):
            run = run.step(problem.grad(run.state.calls, scale), **options)
        return run

    @property
    def info(self):
        return self.infos[-1]

    @property
    def answer(self):
        return averaged(self.theta, self.state)

    def entries(self):
        """θ and the state, by name."""
        theta = self.theta if isinstance(self.theta, list | tuple) else [self.theta]
        named = {f"theta.{i}": x for i, x in enumerate(theta)}
        return named | export_state(self.state, self.config)["state"]

    def is_finite(self):
        return all(np.isfinite(x).all() for x in self.entries().values())


def assert_same(got, expected, tolerance=0.0, but=()):
    """Compare dicts of arrays and numbers, each relative to its largest entry."""
    assert got.keys() == expected.keys()
    for name in expected.keys() - set(but):
        a, b = np.asarray(got[name], dtype=float), np.asarray(expected[name], dtype=float)
        limit = tolerance * np.abs(b).max(initial=0)
        np.testing.assert_allclose(
            a, b, rtol=0, atol=limit, equal_nan=False, err_msg=name, strict=True
        )
