"""The default's tuning, as docs/default.md states it."""

from math import exp, log, sqrt

import numpy as np


def clip(x, low, high):
    return min(max(x, low), high)


class Gap:
    def __init__(self, run):
        self.run = run

    def measures(self):
        n = self.run.calls
        return n <= 20 or (n <= 200 and n % 5 == 0) or n % self.run.config.measure_every == 0

    def adjust(self, now):
        run, config = self.run, self.run.config
        if not self.measures():
            return
        t = run.t - 1
        if t == 0:
            self.rate = self.top_rate = 1e-5
            self.age, self.readings, self.top_unit = 0, 0, now.unit
            self.streak = 1.0
            self.mean = dict.fromkeys(["a", "a2", "b", "gap", "base"], 0.0)
        else:
            self.steer(now, t, t - self.last)
        self.last = t
        run.lam = min(1 - 4.7 / sqrt(t + 100), 0.95)
        run.beta = self.rate * (1 - run.lam)
        if config.max_step_size is not None and run.beta > config.max_step_size:
            run.events["rate capped"] += 1
            run.beta = config.max_step_size
            self.rate = run.beta / (1 - run.lam)
        run.mu = self.age / (self.age + 8)

    def read(self, now):
        """A, B and the two weighted squares, in the unit from before this step."""
        config = self.run.config
        g, g_bar = (now.clip * x / now.unit_before for x in (now.raw, now.raw_bar))
        squares = g * g + g_bar * g_bar
        weight = 1 / (config.rho * now.mean_square_before + (1 - config.rho) * squares + config.eps)
        scale = self.rate * sqrt(max(squares.sum() / 8, 1))
        self.run.events["reading calmed"] += squares.sum() > 8
        a = -g_bar @ now.phi_before / scale
        return {
            "a": a,
            "a2": a * a,
            "b": abs((g - g_bar) @ now.phi_before) / scale,
            "gap": np.sum(weight * (g - g_bar) ** 2),
            "base": np.sum(weight * g_bar**2),
        }

    def steer(self, now, t, steps):
        run, events = self.run, self.run.events
        self.age += steps
        w = min(self.readings / (self.readings + 1), 0.9)
        self.readings += 1
        new, before = self.read(now), self.mean
        mean = self.mean = {x: w * before[x] + (1 - w) * new[x] for x in new}

        variance = max(mean["a2"] - 0.8 * mean["a"] ** 2, 0)
        b = max(mean["b"], new["b"])
        sure = clip(mean["a"] - 1.5 * sqrt(variance * (1 - w) / (1 + w)), 0, max(new["a"], b))
        reach = min(sure / b, 100) if b > 0 else 100 * (sure > 0)

        age = self.age
        target = run.config.disagreement / max(run.theta.size / 2000, 1) ** 0.2
        target *= (age / 1000 + 0.2) ** 0.13
        target *= t / (t + 115) + t / (t + 50) * ((1 + reach / 0.3) ** 1.3 - 1)
        wanted = target * mean["base"]
        typical = 2 * sqrt(wanted * max(before["gap"], 1e-4 * wanted))
        error = clip((target * new["base"] - new["gap"]) / typical, -6, 3) if typical else 0
        if mean["a"] > 2 * mean["b"] and error < min(reach / 4, 0.5):
            events["reach overrules"] += 1
            error = min(reach / 4, 0.5)

        self.streak = 0.7 * self.streak + 0.3 * clip(error, 0, 1)
        change = min(3 * steps / (age + 2), 0.7) * error
        events["rise held back"] += change > 0.2 + 2 * self.streak**2
        change = clip(change, -1, min(0.2 + 2 * self.streak**2, 0.7 * steps))
        events["rate falls"] += change < 0
        if change > 0:
            for x, power in ("a", 1), ("a2", 2), ("b", 1):
                mean[x] *= exp(-power * change)

        self.top_unit = clip(run.unit, self.top_unit * (1 - steps / (t + 1000)), 2 * self.top_unit)
        self.top_rate = max(self.top_rate, self.rate)
        self.rate = exp(log(self.rate) + change)
        strength = run.unit / (3e-5 * self.top_unit)
        if strength < 1:
            events["gradients faded"] += self.rate > strength * self.top_rate
            self.rate = min(self.rate, strength * self.top_rate)
        elif reach > 0.6 and new["a"] > 0.6 * new["b"] and age > 12:
            events["age cut"] += 1
            self.age = max(age / min(1.2 + 0.4 * reach, 3), 12)

    def extra_push(self, now):
        run = self.run
        return run.config.trend * (1 - run.lam) * min(1 - run.mu, 0.05) * now.phi_before

    def carry(self, now):
        pass
