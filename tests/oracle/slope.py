"""The default's tuning, as docs/default.md states it."""

from math import exp, sqrt
from types import SimpleNamespace

import numpy as np

from .normalizers import as_matrix


def clip(x, low, high):
    return min(max(x, low), high)


def looks_drawn(w, events):
    n = w.size
    if not w.any():
        return True
    tails = np.mean(w**4) / np.mean(w**2) ** 2
    off_center, heavy = abs(w.mean()) > 4 * sqrt(np.mean(w**2) / n), tails >= 3 + 4 * sqrt(24 / n)
    events["matrix off center"] += off_center
    events["matrix with heavy tails"] += heavy
    return not (off_center or heavy)


class Slope:
    def __init__(self, run):
        self.run = run
        self.begin()

    def may_restart(self):
        return self.run.due("observe") or self.run.due("refresh")

    def begin(self):
        run = self.run
        self.start, tensors = run.theta, run.split(run.theta)
        vote = sum(
            w.size * (1 if looks_drawn(w, run.events) else -1) for w in tensors if w.ndim > 1
        )
        self.tensors = []
        for w in tensors:
            fresh = looks_drawn(w, run.events) if w.ndim > 1 else vote > 0
            size = 0.01 if fresh else 0.003
            self.tensors.append(
                SimpleNamespace(fresh=fresh, age=0, size=size, rate=0, means=np.zeros(5))
            )

    def move(self, now):
        run, config = self.run, self.run.config
        vectors = run.theta, now.sg, now.factor * now.g, run.theta - self.start, now.phi_before
        parts = list(zip(self.tensors, *map(run.split, vectors), strict=True))
        sums = {True: np.zeros(3), False: np.zeros(3)}
        for own, _, u, g, way, phi in parts:
            recent = 2 * np.sum(u * phi) / own.rate if own.rate and run.beta else 0
            sums[own.fresh] += np.sum(g * way), recent, np.sum(u * u)

        pushes = []
        for own, w, u, *_ in parts:
            if u.any():
                self.steer(own, *sums[own.fresh])
            else:
                run.events["tensor without a gradient"] += 1
            counted = np.mean(w**2) * (1 if w.ndim > 1 else 0.1**2)
            magnitude = sqrt(counted + 0.4**2 / max(as_matrix(w).shape))
            own.rate = magnitude * own.size / sqrt(own.age + 30)
            if config.max_step_size is not None and own.rate > config.max_step_size:
                run.events["step size capped"] += 1
                own.rate = config.max_step_size
            shrink = 0.5 * (own.rate / magnitude) ** 2 / (2 * (1 - 0.7)) if w.ndim > 1 else 0
            run.events["update clipped"] += np.mean(u * u) > 1.01
            pushes.append(
                np.ravel(own.rate * u + shrink * u * u * w) / max(sqrt(np.mean(u * u)), 1)
            )

        weights = [w.size * (own.age > 0) for own, w, *_ in parts]
        run.beta = np.average([own.rate for own in self.tensors], weights=weights)
        age = np.average([own.age for own in self.tensors], weights=weights)
        run.lam, run.mu = 0.7, age / (age + 23)
        run.events["decay's rate capped"] += bool(config.weight_decay) and run.beta > 1e-3
        decay = config.weight_decay * min(run.beta, 1e-3) * run.theta
        return run.lam * (1 - run.mu) * now.phi_before - np.concatenate(pushes) - decay

    def steer(self, own, whole, recent, power):
        events = self.run.events
        weight = max(3 / (own.age + 3), 1 / 20)
        own.means += weight * (np.array([whole, whole**2, recent, recent**2, power]) - own.means)
        whole, whole_square, recent, recent_square, power = own.means

        harm = whole / sqrt(whole_square) if whole_square else 0
        swing = recent / max(power, 0.6 * sqrt(recent_square))
        steady = np.sign(swing) * clip((abs(swing) - 0.6) / 0.4, 0, 1)
        low, high = (0, 0.4) if own.fresh else (-0.4, 0)
        doubted = min(harm - low, 0) + max(harm - high, 0)
        events["drift"] += steady < 0
        events["strong drift"] += swing < -1
        events["oscillation"] += steady > 0
        events["fresh weights slowed"] += own.fresh and doubted > 0
        events["fresh weights hastened"] += own.fresh and doubted < 0
        events["trained weights slowed"] += not own.fresh and doubted > 0
        events["trained weights hastened"] += not own.fresh and doubted < 0

        own.size *= exp(-6 / (own.age + 30) * (steady + (1 - abs(steady)) * doubted))
        events["largest size"] += own.size > 0.25
        own.size = min(own.size, 0.25)
        own.age = own.age * (1 - 6 / 30 * clip((-swing - 1) / 0.4, 0, 1)) + 1

    def carry(self, now):
        pass
