"""Each tensor's share of the default's rate, as docs/default.md states it."""

import numpy as np


def balanced(run, now, gap, base, pace):
    """The new shares. `gap` and `base` are the reading's weighted squares, entry by entry."""
    sums = np.array(
        [[x.sum() for x in run.split(v)] for v in (now.phi_before**2, now.m_before**2, gap, base)]
    )
    read = (sums > 0).all(axis=0)
    run.events["tensor not read"] += read.any() and not read.all()
    if not read.any():
        return run.shares
    phi, m, gap, base = sums[:, read]
    weights = np.sqrt([np.prod(shape) for shape in run.shapes])[read]

    def centred(x, bound):
        return np.clip(x - np.average(x, weights=weights), -bound, bound)

    wanted = centred(np.log(phi / m), 3) - 0.5 * centred(np.log(gap / base), 3)
    wanted = np.exp(run.config.balance * centred(wanted, 2.5))
    shares, pace = run.shares.copy(), min(pace, 0.3)
    shares[read] = shares[read] ** (1 - pace) * wanted**pace
    return shares
