"""A small ReLU classifier with hand-written gradients, and Adam to compare with."""

import numpy as np


class Classifier:
    """256 points in 4 classes that a line can part, unless some labels are `noisy`."""

    def __init__(self, batch=32, noisy=0.0):
        rng = np.random.default_rng(0)
        self.x = rng.standard_normal((256, 8)).astype("float32")
        labels = (self.x @ rng.standard_normal((8, 4))).argmax(axis=1)
        labels = np.where(rng.random(256) < noisy, rng.integers(0, 4, 256), labels)
        self.y = np.eye(4, dtype="float32")[labels]
        shapes = (8, 16), (16,), (16, 4), (4,)
        self.start = [(0.3 * rng.standard_normal(shape)).astype("float32") for shape in shapes]
        self.batch = batch

    def change_task(self):
        self.y = np.roll(self.y, 1, axis=1)

    def forward(self, theta, x):
        hidden = np.maximum(x @ theta[0] + theta[1], 0)
        logits = hidden @ theta[2] + theta[3]
        return hidden, logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)

    def loss(self, theta):
        return -(self.forward(theta, self.x)[1] * self.y).sum(axis=1).mean()

    def grad(self, t, scale=1.0):
        rows = np.random.default_rng(t).choice(256, self.batch, replace=False)
        x, y = self.x[rows], self.y[rows]

        def gradient(theta):
            hidden, log_p = self.forward(theta, x)
            out = scale * (np.exp(log_p) - y) / self.batch
            back = out @ theta[2].T * (hidden > 0)
            return [x.T @ back, back.sum(axis=0), hidden.T @ out, out.sum(axis=0)]

        return gradient


def adam(problem, steps, rate=1e-3):
    """Where Adam is after `steps`. The NumPy session has no library that offers it."""
    theta = problem.start
    m = v = [0 * x for x in theta]
    for t in range(1, steps + 1):
        g = problem.grad(t - 1)(theta)
        m = [0.9 * a + 0.1 * b for a, b in zip(m, g, strict=True)]
        v = [0.999 * a + 0.001 * b * b for a, b in zip(v, g, strict=True)]
        theta = [
            x - rate * a / (1 - 0.9**t) / (np.sqrt(b / (1 - 0.999**t)) + 1e-8)
            for x, a, b in zip(theta, m, v, strict=True)
        ]
    return theta
