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
        self.run, self.skips, self.last_tuned = run, 0, 0
        self.begin()
        self.set_rates()

    def tunes(self):
        calls = self.run.calls
        return calls <= 40 or calls % 17 in range(0, 17, 2 if calls <= 119 else 4)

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
            added = fresh and (vote <= 0 or (w.ndim > 1 and not w.any()))
            size = 0.05 if added else 0.01 if fresh else 0.003
            own = SimpleNamespace(fresh=fresh, size=size, means=np.zeros(5), usual=0)
            own.age = own.pool_age = own.pending = own.forth = own.back = 0
            self.tensors.append(own)

    def set_rates(self):
        run, cap = self.run, self.run.config.max_step_size
        weights = run.split(run.theta)
        for own, w in zip(self.tensors, weights, strict=True):
            counted = np.var(w) + ((1 if w.ndim > 1 else 0.1) * np.mean(w)) ** 2
            magnitude = sqrt(counted + 0.4**2 / max(as_matrix(w).shape))
            own.calming = min(own.forth / 100, own.back / 100, 1) ** 2
            run.events["circling calmed"] += own.calming > 0.01
            own.rate = magnitude * own.size / sqrt(own.age + 1 + 30 + 1000 * own.calming)
            if cap is not None and own.rate > cap:
                run.events["step size capped"] += 1
                own.rate = cap
            own.shrink = 0.5 * own.rate / magnitude**2 / (2 * (1 - 0.7)) if w.ndim > 1 else 0
        ages = np.array([own.age for own in self.tensors])
        counts = [
            w.size * (age > 0 or not ages.any()) for w, age in zip(weights, ages, strict=True)
        ]
        rows = [(own.rate, own.age + 1, own.calming) for own in self.tensors]
        rate, age, calming = np.average(rows, axis=0, weights=counts)
        self.next = rate, age / (age + 23), 0.7 * (1 - calming)

    def prepare(self, skipped):
        """Take up the settings that the last tuning left. After many skipped steps, back out."""
        run = self.run
        run.beta, run.mu, run.lam = self.next
        self.skips = self.skips + 1 if skipped else 0
        self.steps = run.calls - self.last_tuned if self.tunes() else 0
        self.last_tuned += self.steps
        if self.skips > 10 and self.steps:
            run.events["backed out"] += 1
            run.theta = (run.theta + run.theta_bar) / 2

    def memory(self):
        return self.run.mu**self.steps

    def move(self, now):
        run, config = self.run, self.run.config
        vectors = run.theta, now.sg, now.factor * now.g, run.theta - self.start, now.phi_before
        parts = list(zip(self.tensors, *map(run.split, vectors), strict=True))
        sums, moves = {True: np.zeros(3), False: np.zeros(3)}, []
        for own, w, u, g, way, phi in parts:
            sums[own.fresh] += np.sum(g * way), 2 * np.sum(u * phi) / own.rate, np.sum(u * u)
            length = np.sum(g * g)
            own.usual, own.pending = now.w * own.usual + (1 - now.w) * length, own.pending + g.any()
            run.events["tensor without a gradient"] += not g.any()
            run.events["update clipped"] += length > 1.01 * own.usual
            rate = own.rate * (sqrt(own.usual / length) if length > own.usual else 1)
            push = rate * (u + self.steps * own.shrink * u * u * w)
            limit = 10 * own.rate * self.steps
            momentum = np.clip(run.lam * (1 - self.memory()) * phi, -limit, limit)
            moves.append(np.ravel(momentum * (g != 0) - push))

        run.events["decay's rate capped"] += bool(config.weight_decay) and run.beta > 1e-3
        run.events["step without tuning"] += not self.tunes()
        if self.tunes():
            steps = {x: max([y.pending for y in self.tensors if y.fresh == x] + [0]) for x in sums}
            for own in self.tensors:
                if steps[own.fresh]:
                    self.steer(own, steps[own.fresh], *sums[own.fresh])
            self.set_rates()
        return np.concatenate(moves) - config.weight_decay * min(run.beta, 1e-3) * run.theta

    def steer(self, own, steps, whole, recent, power):
        events = self.run.events
        weight = max(3 * steps / (own.pool_age + 3 * steps), sqrt(steps) / 20)
        own.means += weight * (np.array([whole, whole**2, recent, recent**2, power]) - own.means)
        whole, whole_square, recent, recent_square, power = own.means

        harm = whole / sqrt(whole_square) if whole_square else 0
        swing = recent / max(power, 0.4 * sqrt(recent_square))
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

        own.size *= exp(-6 * steps / (own.pool_age + 30) * (steady + (1 - abs(steady)) * doubted))
        events["largest size"] += own.size > 0.25
        own.size = min(own.size, 0.25)
        drift = clip((-swing - 1) / 0.4, 0, 1)
        own.forth += steps * (drift * max(-harm, 0) - own.forth / 1000)
        own.back += steps * (drift * max(harm, 0) - own.back / 1000)
        youth = (1 - 6 / 30 * drift) ** steps
        own.age, own.pool_age = own.age * youth + own.pending, own.pool_age * youth + steps
        own.pending = 0

    def carry(self, now):
        pass
