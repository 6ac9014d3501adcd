"""Noticing a learning rate, carried over from another optimizer, where a multiplier belongs."""

import warnings

LEAST = 0.01  # Adam's usual rates are all below this, and useful multipliers hardly ever


def warn_if_a_rate(peak: float, name: str) -> None:
    """`peak` is the largest value that the setting takes, in any group and at any step."""
    if 0 < peak < LEAST:
        warnings.warn(
            f"{name} is at most {peak:g}, which looks like a learning rate. In ASDM2 it multiplies "
            "the rate that the optimizer finds, so training will all but stand still. Leave it "
            "out, or let its largest value be 1.",
            stacklevel=3,
        )
