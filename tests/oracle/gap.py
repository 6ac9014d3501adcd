"""The default's tuning, as docs/default.md states it."""

from math import exp, log, sqrt

import numpy as np

from .shares import balanced


def clip(x, low, high):
    return min(max(x, low), high)


class Gap:
    def __init__(self, run):
        self.run = run

    def measures(self):
        n = self.run.calls
        period = 1 if n <= 8 else 3 if n <= 41 else 9 if n <= 200 else self.run.config.measure_every
        return n % period == 0

    def adjust(self, now):
        run, config = self.run, self.run.config
        if not self.measures():
            return
        t = run.t - 1
        if t == 0:
            self.rate = self.top_rate = 1e-5
            self.age, self.readings, self.top_unit = 0, 0, now.unit
            self.streak = 1.0
            names = ["a", "a2", "b", "s", "s2", "gap", "base", "own", "unrest"]
            self.mean, reach = dict.fromkeys(names, 0.0), 0.0
        else:
            reach = self.steer(now, t, t - self.last)
        self.last, mean = t, self.mean
        swing = clip(mean["gap"] / mean["base"], 1, 20) if mean["base"] else 1
        run.events["momentum raised"] += swing > 1 and reach > 0
        run.lam = min(1 - 5.5 / sqrt(t + 100) / swing ** (0.4 * min(reach, 1)), 0.95)
        run.beta = self.rate * (1 - run.lam)
        if config.max_step_size is not None and run.beta > config.max_step_size:
            run.events["rate capped"] += 1
            run.beta = config.max_step_size
            self.rate = run.beta / (1 - run.lam)
        if config.max_step_size is not None:
            run.events["share capped"] += (run.shares > config.max_step_size / run.beta).any()
            run.shares = np.minimum(run.shares, config.max_step_size / run.beta)
        run.mu = self.age / (self.age + 7)
        odds = config.trend / (1 - config.trend) * (min(t, 20000) / 500 + 0.1) ** 0.35
        odds *= exp(0.75 * self.quadratic() - 1.2 * self.overgrowth(t) - 8 * mean["unrest"] ** 2)
        self.trend = min(odds / (1 + odds), 0.9)

    def overgrowth(self, t):
        mean = self.mean
        z = mean["s"] / sqrt(mean["s2"]) if mean["s2"] else 0
        return (0.2 + z + 3 * max(z, 0) ** 3) * t / (t + 100)

    def quadratic(self):
        mean = self.mean
        bottom = mean["gap"] + 0.01 * mean["base"]
        return clip((mean["own"] - mean["base"]) / bottom if bottom else 0, -0.5, 1.5) - 0.5

    def read(self, now):
        """The reading, in the unit from before this step, and some of its terms."""
        config = self.run.config
        g, g_bar = (now.clip * x / now.unit_before for x in (now.raw, now.raw_bar))
        squares = g * g + g_bar * g_bar
        weight = 1 / (config.rho * now.mean_square_before + (1 - config.rho) * squares + config.eps)
        scale = self.rate * sqrt(max(squares.sum() / 8, 1))
        self.run.events["reading calmed"] += squares.sum() > 8
        a = -g_bar @ now.phi_before / scale
        gap, base = weight * (g - g_bar) ** 2, weight * g_bar**2
        s = g_bar @ self.run.theta_bar / sqrt(1 + squares.sum() / 2)
        size = min(np.sum((now.raw / now.unit) ** 2), 400)
        reading = {
            "a": a,
            "a2": a * a,
            "b": abs((g - g_bar) @ now.phi_before) / scale,
            "s": s,
            "s2": s * s,
            "gap": gap.sum(),
            "base": base.sum(),
            "own": np.sum(weight * g**2),
            "unrest": ((size - 1) / (size + 1)) ** 2,
        }
        return reading, gap, base, squares.sum()

    def steer(self, now, t, steps):
        run, events = self.run, self.run.events
        self.age += steps
        top = min(self.top_unit, max(self.top_unit * now.unit / now.unit_before, now.unit))
        events["top rescaled"] += top < self.top_unit
        self.top_unit = clip(run.unit, top * (1 - steps / (5 * t + 5000)), 2 * top)
        new, gap, base, size = self.read(now)
        if not 1e-12 < size < 1e12:
            events["reading far from the unit"] += 1
            return 0.0
        w, before = min(self.readings / (self.readings + 1), 0.84), self.mean
        self.readings += 1
        mean = self.mean = {x: w * before[x] + (1 - w) * new[x] for x in new}

        variance = max(mean["a2"] - 0.8 * mean["a"] ** 2, 0)
        b = max(mean["b"], new["b"])
        sure = clip(mean["a"] - 1.6 * sqrt(variance * (1 - w) / (1 + w)), 0, max(new["a"], b))
        reach = min(sure / b, 100) if b > 0 else 100 * (sure > 0)

        age = self.age
        target = run.config.disagreement / max(run.theta.size / 2000, 1) ** 0.2
        target *= (age / 1000 + 0.2) ** 0.06 * exp(0.22 * self.quadratic() - self.overgrowth(t))
        target /= clip(mean["b"] / sqrt(variance), 1 / 7, 7) ** 0.2 if variance else 1
        unrest = max(mean["unrest"], 0.002)
        target *= (30 * unrest) ** 0.3 / (1 + (unrest / 0.42) ** 4)
        target *= t / (t + 40) + t / (t + 55) * ((1 + reach / 0.14) ** 1.4 - 1)
        wanted = target * mean["base"]
        typical = 2 * sqrt(wanted * max(before["gap"], 1e-4 * wanted))
        error = clip((target * new["base"] - new["gap"]) / typical, -6, 3) if typical else 0
        if mean["a"] > 1.7 * mean["b"] and error < min(0.35 * reach, 1):
            events["reach overrules"] += 1
            error = min(0.35 * reach, 1)

        self.streak = 0.7 * self.streak + 0.3 * clip(error, 0, 1)
        pace = min(2 * steps / (age + 2), 0.7)
        run.shares = balanced(run, now, gap, base, pace)
        change = pace * error
        events["rise held back"] += change > 0.2 + 2 * self.streak**2
        change = clip(change, -1, min(0.2 + 2 * self.streak**2, 0.8 * steps))
        events["rate falls"] += change < 0
        if change > 0:
            for x, power in ("a", 1), ("a2", 2), ("b", 1):
                mean[x] *= exp(-power * change)

        self.top_rate = max(self.top_rate, self.rate)
        stalled = self.rate < exp(-9) * self.top_rate and new["gap"] < 1e-6 * target * new["base"]
        self.rate = exp(log(self.rate) + change)
        strength = run.unit / (3e-5 * self.top_unit)
        if strength < 1:
            events["gradients faded"] += self.rate > strength**2 * self.top_rate
            self.rate = min(self.rate, strength**2 * self.top_rate)
        elif stalled:
            events["stalled"] += 1
            self.age, self.readings = min(max(age / 3, 12), age), 0
        elif reach > 0.6 and new["a"] > 0.6 * new["b"] and age > 12:
            events["age cut"] += 1
            self.age = max(age / min(1.15 + 0.2 * reach, 3), 12)
        return reach

    def extra_move(self, now):
        return self.trend * min(1 - self.run.mu, 0.03) * now.phi_before

    def carry(self, now):
        pass
