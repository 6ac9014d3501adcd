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
            matrix = as_matrix(indices)
            if indices.ndim < 2 or max(matrix.shape) >= max(1000, 16 * min(matrix.shape) + 1):
                continue
            for axis, side in enumerate((matrix, matrix.T)):
                size = block_size(*side.shape, run.config.block)
                run.events["side in blocks"] += 1 < size < len(side)
                run.events["block padded"] += len(side) % size > 0
                for start in range(0, len(side), size) if size > 1 else []:
                    rows = side[start : start + size]
                    block = SimpleNamespace(axis=axis, size=size, rows=rows, mean=0.0)
                    block.root = np.eye(len(rows))
                    self.blocks.append(block)

    def update(self, g, w):
        refresh = self.run.due("refresh")
        if refresh or self.run.due("observe"):
            keep = min(self.seen / (self.seen + 1), 0.96)
            self.seen += 1
            across = [self.whiten(g, axes=[1 - axis]) for axis in (0, 1)]
            for block in self.blocks:
                rows = across[block.axis][block.rows]
                block.mean = keep * block.mean + (1 - keep) * rows @ rows.T
        for block in self.blocks if refresh else []:
            values, vectors = np.linalg.eigh(block.mean)
            if values.sum() > 0:
                values *= block.size / values.sum()  # padding adds eigenvalues of 0
                gains = (values + 5e-4 + 20 / self.seen**2) ** -0.5
                gains /= np.sqrt(np.sum(gains * gains * values) / block.size)
                block.root = vectors * gains @ vectors.T
        super().update(self.whiten(g) * ((g != 0) | (self.run.config.tuner != "slope")), w)

    def whiten(self, v, axes=(0, 1)):
        v = v.copy()
        for block in self.blocks:
            if block.axis in axes:
                v[block.rows] = block.root @ v[block.rows]
        return v

    def __call__(self, v):
        return super().__call__(self.whiten(v))


def as_matrix(x):
    forms = [x.reshape(np.prod(x.shape[:i]), -1) for i in range(1, x.ndim)]
    return max(forms, key=lambda form: min(form.shape), default=x.reshape(1, -1))


def block_size(side, other, widest):
    widest = min(widest, max(2 * other, 32), side)
    sizes = [b for b in range(1, widest + 1) if side % b == 0 and 2 * b >= widest]
    return max(sizes, default=-(-side // -(-side // widest)))
