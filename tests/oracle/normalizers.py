"""The map s."""

from types import SimpleNamespace

import numpy as np


class Bare:
    def __init__(self, run):
        self.mean_square = None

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


class Matrix(Diagonal):
    """Whitening by eigendecomposition, where the core iterates, and then the diagonal."""

    def __init__(self, run):
        super().__init__(run)
        self.run, self.seen, self.blocks = run, 0, []
        for indices in run.split(np.arange(run.theta.size)):
            if indices.ndim < 2:
                continue
            forms = [
                indices.reshape(np.prod(indices.shape[:i]), -1) for i in range(1, indices.ndim)
            ]
            matrix = max(forms, key=lambda form: min(form.shape))
            for side in matrix, matrix.T:
                size = block_size(*side.shape, run.config.block)
                run.events["side in blocks"] += 0 < size < len(side)
                for rows in np.split(side, len(side) // size) if size else []:
                    self.blocks.append(SimpleNamespace(rows=rows, mean=0.0, root=np.eye(size)))

    def update(self, g, w):
        n = self.run.calls
        refresh = n % (5 if n <= 10 else 10 if n <= 40 else 27 if n <= 200 else 102) == 0
        observe = n % (1 if n <= 20 else 3 if n <= 200 else 12) == 0
        assert n <= 1020, "later periods are not written out here"
        if observe or refresh or self.run.tuner.measures():
            keep = min(self.seen / (self.seen + 1), 0.96)
            self.seen += 1
            for block in self.blocks:
                block.mean = keep * block.mean + (1 - keep) * g[block.rows] @ g[block.rows].T
        for block in self.blocks if refresh else []:
            values, vectors = np.linalg.eigh(block.mean)
            values /= values.mean()
            gains = (values + 5e-4 + 20 / self.seen**2) ** -0.5
            gains /= np.sqrt(np.mean(gains * gains * values))
            block.root = vectors * gains @ vectors.T
        super().update(self.whiten(g), w)

    def whiten(self, v):
        v = v.copy()
        for block in self.blocks:
            v[block.rows] = block.root @ v[block.rows]
        return v

    def __call__(self, v):
        return super().__call__(self.whiten(v))


def block_size(side, other, widest):
    if side >= 1000 and side > 16 * other:
        return 0
    widest = min(widest, max(2 * other, 32))
    if side <= widest:
        return side if side > 1 else 0
    sizes = [b for b in range(min(8, widest), widest + 1) if side % b == 0 and side <= 64 * b]
    return max(sizes, default=0)
