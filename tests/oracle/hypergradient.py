"""Algorithm 1's tuning, line by line, with the guards of docs/paper.md."""

from math import exp, inf, log, sqrt

import numpy as np
from numpy.linalg import norm


class Hypergradient:
    def __init__(self, run):
        self.run = run
        zero = np.zeros_like(run.theta)
        self.a = {"beta": zero, "lambda": zero}  # S dθ/dx
        self.b = dict(self.a)  # S dm/dx
        self.c = dict(self.a)  # S dθ̄/dx
        self.u = zero  # dθ̄/dμ
        self.alpha, self.eta, self.nu = 0.0, 0.0, -log(1 - 0.99)
        self.mean = dict.fromkeys(["beta", "lambda", "mu", "g", "m"], 0.0)
        self.started = 0  # steps of start-up that had a gradient
        self.first_start_up = True

    def tunes(self):
        return True

    def prepare(self, skipped):
        pass

    def may_restart(self):
        return True

    def move(self, now):
        run = self.run
        self.adjust(now)
        push = -run.beta * now.d
        run.m = run.lam * run.m + push  # (2)
        return run.lam * run.m + push if run.config.nesterov else run.m

    def adjust(self, now):
        run, config, events = self.run, self.run.config, self.run.events
        delta, a = config.delta, self.a

        # Lines 5-7.
        r = run.s(now.gradient(run.theta_bar) / now.unit)
        self.q = {x: r @ (self.c[x] + self.b[x]) for x in a}
        self.q["mu"] = r @ self.u

        # Lines 8-20.
        if run.t == 1:
            self.started = 0
        starting = self.started < config.t0
        if starting:
            self.alpha, self.eta = log(self.start_up(now)), log(2)
            self.started += bool(now.sg.any())
            events["start-up prolonged"] += not now.sg.any()
        else:
            self.first_start_up = False
            self.alpha -= delta * self.normalized("beta")
            self.eta -= delta * self.normalized("lambda")
            self.nu -= delta * self.normalized("mu")
            if self.eta < -log(1 - config.lambda_min):
                events["lambda_min"] += 1
                self.eta = -log(1 - config.lambda_min)
            if self.nu < 0:
                events["nu at 0"] += 1
                self.nu = 0.0
        if config.max_step_size is not None:
            cap = log(config.max_step_size * run.beta_unit())
            events["beta capped"] += self.alpha > cap
            self.alpha = min(self.alpha, cap)
        run.beta, run.lam, run.mu = exp(self.alpha), 1 - exp(-self.eta), 1 - exp(-self.nu)

        # Lines 21-22: the derivative of the direction d along a.
        self.h = {}
        for x in a:
            h = now.hessian_times(a[x])
            if now.clip < 1:
                h = now.clip * (h - now.g * (now.g @ h) / (now.g @ now.g))
            self.h[x] = run.s(h) + now.decay * a[x]

        # Lines 24-27.
        for_each = {x: 0.5 * bound(norm(a[x]), norm(self.h[x])) for x in a}
        tightest = min(for_each, key=for_each.get)
        if run.beta > for_each[tightest]:
            events[f"beta0 from a_{tightest}"] += 1
            events["beta0 in start-up"] += starting
            self.alpha -= 2 * delta
            run.beta = for_each[tightest]

        # Lines 28-31.
        from_beta = config.c * bound(self.mean["g"], a["beta"] @ a["beta"])
        from_lambda = config.c * bound(self.mean["m"], a["lambda"] @ a["lambda"])
        run.gamma = min(1.0, from_beta, from_lambda)
        if run.gamma < 1:
            events["gamma from a_beta" if from_beta < from_lambda else "gamma from a_lambda"] += 1
        if run.lam > run.gamma:
            events["lambda above gamma"] += 1
            events["lambda above gamma in start-up"] += starting
            self.eta -= 2 * delta
            run.lam = run.gamma

    def start_up(self, now):
        """β of line 9."""
        run, n = self.run, self.started
        if not now.sg.any():
            return run.beta
        limit = max(1.0, norm(run.theta)) / norm(now.sg)
        k = 0.0
        if self.first_start_up:
            k = now.clip * norm(run.s(now.hessian_times(now.sg))) / norm(now.sg)
        if k * (limit if n == 0 else run.beta) <= 1e-5:
            run.events["no curvature"] += 1
            beta = 0.01 * limit if n == 0 else run.beta
        elif n == 0:
            beta = 0.5 / k
        else:
            beta = 0.5 / (n / (n + 1) * 0.5 / run.beta + k / (n + 1))
        run.events["start-up bound"] += beta > limit
        return min(beta, limit, 0.5 / now.decay if now.decay else inf)

    def normalized(self, x):
        if self.mean[x] == 0:
            return 0.0
        ratio = self.q[x] / sqrt(self.mean[x])
        self.run.events["q clipped"] += abs(ratio) > 10
        return max(-10.0, min(10.0, ratio))

    def memory(self):
        return self.run.mu

    def carry(self, now):
        """Lines 33-46."""
        run = self.run
        beta, lam, gamma, mu = run.beta, run.lam, run.gamma, run.mu
        a, b, c, h = self.a, self.b, self.c, self.h
        for x in a:
            c[x] = gamma * (mu * c[x] + (1 - mu) * a[x])  # (9), (10)
        self.u = mu * self.u - now.phi_before  # (11)
        b["beta"] = lam * gamma * b["beta"] - now.d - beta * gamma * h["beta"]  # (6)
        b["lambda"] = now.m_before + lam * gamma * b["lambda"] - beta * gamma * h["lambda"]  # (4)
        if run.config.nesterov:
            a["beta"] = gamma * a["beta"] - now.d + lam * b["beta"] - beta * gamma * h["beta"]
            a["lambda"] = (
                gamma * a["lambda"] + run.m + lam * b["lambda"] - beta * gamma * h["lambda"]
            )
        else:
            a["beta"] = gamma * a["beta"] + b["beta"]  # (7)
            a["lambda"] = gamma * a["lambda"] + b["lambda"]  # (5)
        squares = {x: q * q for x, q in self.q.items()} | {"g": now.sg @ now.sg, "m": run.m @ run.m}
        for x, square in squares.items():
            self.mean[x] = now.w * self.mean[x] + (1 - now.w) * square


def bound(top, bottom):
    """A ratio with a zero in it sets no bound."""
    return top / bottom if top > 0 and bottom > 0 else inf
