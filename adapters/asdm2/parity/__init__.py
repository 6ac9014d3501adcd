"""Check that ASDM2 gives the same numbers everywhere: `python -m asdm2.parity`.

`check` replays the golden traces through your own adapter or vendored core. `record` and
`compare` do the same for two runs of your own problem.
"""

from ._cases import Case, Trace, golden_traces
from ._compare import TOLERANCES, Difference, Mismatch, check, compare
from ._recording import Recording, record

__all__ = [
    "TOLERANCES",
    "Case",
    "Difference",
    "Mismatch",
    "Recording",
    "Trace",
    "check",
    "compare",
    "golden_traces",
    "record",
]
