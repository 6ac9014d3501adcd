"""Running the oracle on a case of the parity kit."""

import numpy as np

from asdm2.parity import record

from .run import Run


def trace(case):
    """The oracle's recording, and how often each guard acted."""
    run = Run(case.theta, case.config)

    def steps():
        for batch in case.batches:

            def on_flat(function, batch=batch):
                def flat(*vectors):
                    parts = function(np, *map(run.split, vectors), batch)
                    return np.concatenate([np.ravel(part) for part in parts])

                return flat

            product = on_flat(case.model.product) if case.exact else None
            yield run.step(on_flat(case.model.gradient), product), run.theta_bar

    return record(steps()), +run.events
