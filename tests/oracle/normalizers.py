"""The map s."""

import numpy as np


class Bare:
    def __init__(self, run):
        pass

    def update(self, g, w):
        pass

    def __call__(self, v):
        return v


class Diagonal:
    def __init__(self, run):
        self.eps, self.mean_square = run.config.eps, 0.0

    def update(self, g, w):
        self.mean_square = w * self.mean_square + (1 - w) * g * g  # (27)

    def __call__(self, v):
        return v / np.sqrt(self.mean_square + self.eps)  # (28)
