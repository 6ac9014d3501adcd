"""The stages that every configuration shares. Tuners and normalizers plug in by name."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
from numpy.linalg import norm

from .hypergradient import Hypergradient
from .normalizers import Bare, Diagonal, Matrix
from .slope import Slope

# A normalizer is made from the run. It has `update(g, w)`, and is called to apply s to a vector.
NORMALIZERS = {"none": Bare, "diagonal": Diagonal, "matrix": Matrix}
# A tuner is made from the run. `may_restart()` says whether this call may choose a new unit,
# `tunes()` says whether it tunes, and `prepare(skipped)` comes before each step, taken or not.
# `move(now)` sets the run's beta, lam, gamma and mu and gives the move; `carry(now)` follows it.
# `memory()` is the weight that θ̄ keeps in this step.
TUNERS = {"hypergradient": Hypergradient, "slope": Slope}
# The period of each kind of work, up to which call.
PERIODS = {
    "observe": {20: 1, 200: 3, 1020: 12, np.inf: 17},
    "refresh": {10: 5, 40: 10, 200: 27, 1020: 102, np.inf: 255},
}


class Run:
    """One run. `events` counts how often each guard has acted."""

    def __init__(self, theta, config):
        self.config = SimpleNamespace(**config)
        self.shapes = [p.shape for p in theta]
        self.theta = np.concatenate([p.ravel() for p in theta])
        self.theta_bar = self.theta.copy()
        self.m = np.zeros_like(self.theta)
        self.beta, self.lam, self.gamma, self.mu = 0.0, 0.5, 1.0, 0.99
        self.calls = 0  # skipped steps too
        self.t = 0  # steps taken since the start or the last restart
        self.unit, self.peak, self.outliers = 1.0, 0.0, 0
        self.events = Counter()
        self.s = NORMALIZERS[config["normalizer"]](self)
        self.tuner = TUNERS[config["tuner"]](self)

    def split(self, vector):
        """A flat vector as arrays of the parameters' shapes."""
        edges = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes])[:-1]
        return [
            x.reshape(shape) for x, shape in zip(np.split(vector, edges), self.shapes, strict=True)
        ]

    def due(self, work):
        period = next(period for last, period in PERIODS[work].items() if self.calls <= last)
        return self.calls % period == 0

    def step(self, gradient, product=None):
        """One step with `gradient(theta)` and `product(theta, v)`, or differences without it."""
        config = self.config
        self.calls += 1
        raw = gradient(self.theta)
        verdict = self.admit(raw, self.tuner.may_restart())
        self.tuner.prepare(skipped=verdict == "skip")
        if verdict != "step":
            return self.info(np.zeros_like(raw), skipped=verdict == "skip")
        self.t += 1

        def hessian_times(v):
            if product is not None:
                return product(self.theta, v) / self.unit
            if not v.any():
                return np.zeros_like(v)
            e = config.difference / np.abs(v).max()
            return (gradient(self.theta + e * v) - raw) / e / self.unit

        unit = self.track(raw)
        g = raw / unit
        clip = 1.0
        if config.clip_norm is not None and norm(raw) > config.clip_norm:
            self.events["gradient clipped"] += 1
            clip = config.clip_norm / norm(raw)
        w = config.rho * (1 - config.rho ** (self.t - 1)) / (1 - config.rho**self.t)  # (26)
        factor = 1.0
        if config.tracking and config.tuner == "slope":
            factor = ((1 + g @ g) / 2) ** -0.3
        if config.clip_norm is not None and raw.any():
            factor = min(factor, config.clip_norm / norm(raw))
        self.s.update(factor * g, w)
        sg = self.s(factor * g)
        if config.tuner == "slope":
            self.events["entry without a gradient"] += bool(sg[g == 0].any())
            sg = sg * (g != 0)
        decay = config.weight_decay / self.beta_unit()
        now = SimpleNamespace(
            g=g,
            raw=raw,
            gradient=gradient,
            factor=factor,
            unit=unit,
            hessian_times=hessian_times,
            clip=clip,
            w=w,
            sg=sg,
            decay=decay,
            d=sg + decay * self.theta,
            m_before=self.m,
            phi_before=self.theta - self.theta_bar,
        )
        move = self.tuner.move(now)
        mu = self.tuner.memory()
        self.theta_bar = mu * self.theta_bar + (1 - mu) * self.theta  # (8)
        self.theta = self.theta + move
        self.tuner.carry(now)
        return self.info(g, skipped=False)

    def admit(self, g, may_restart):
        """Choose the gradient's unit, and say whether to "step", "wait" or "skip"."""
        largest = np.abs(g).max()
        if not np.isfinite(largest):
            self.events["not finite"] += 1
            self.outliers += 1
            return "skip"
        if self.t == 0 and (largest == 0 or not may_restart):
            self.events["no gradient yet"] += 1
            self.outliers = 0
            return "wait"
        size = norm(g / self.unit) ** 2
        tracking, early = self.config.tracking, self.t <= self.config.t0
        too_large = size > 1e16 * self.peak
        too_small = size < (1e-6 if tracking else 1e-16 * self.peak)
        patience = 30 if too_small and tracking and not early else 3
        lost = self.outliers >= patience and largest > 0 and (too_large or too_small)
        if may_restart and (self.t == 0 or lost):
            self.unit = 1.0 if 1e-4 <= largest <= 1e4 else largest
            if self.config.tracking:
                self.unit = norm(g)
            if tracking and self.t > 40:
                self.events["unit replaced"] += 1
            else:
                self.events["restart"] += self.t > 0
                self.t, self.peak = 0, 0.0
            self.events["new unit"] += self.unit != 1
            self.peak, self.outliers = max(self.peak, norm(g / self.unit) ** 2), 0
            return "step"
        if too_large:
            self.events["spike"] += 1
            self.outliers += 1
            return "skip"
        self.outliers = self.outliers + 1 if too_small and (early or tracking) else 0
        self.peak = max(self.peak, min(size, 400) if self.config.tracking else size)
        return "step"

    def track(self, g):
        """This step's unit. The next one's moves towards the size of this gradient."""
        unit, size = self.unit, norm(g / self.unit) ** 2
        if not self.config.tracking or size == 0:
            return unit
        self.events["spike shrunk"] += size > 400
        self.unit *= np.sqrt(1 + self.config.tracking * (min(size, 400) - 1))
        return max(unit, norm(g) / 20)

    def beta_unit(self):
        """Without a normalizer, s g is in the gradient's unit, and β is held times that."""
        return self.unit if self.config.normalizer == "none" else 1.0

    def info(self, g, skipped):
        rate = self.beta / (1 - self.lam)
        if self.config.normalizer == "none":
            rate *= np.sqrt(np.mean(g * g))
        return SimpleNamespace(
            step_size=self.beta / self.beta_unit(),
            momentum=self.lam,
            discount=self.gamma,
            averaging=self.mu,
            rate=rate,
            measured=self.tuner.tunes(),
            skipped=skipped,
        )
