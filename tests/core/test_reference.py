"""The presets against runs of the authors' own code."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from asdm2.parity._models import Network
from asdm2core import Config
from tests.support import Run


def authors_product(grad, theta, v):
    largest = max(np.abs(x).max() for x in v)
    if largest == 0:
        return [np.zeros_like(x) for x in v]
    e = 0.01 / largest
    shifted = grad([p + e * x for p, x in zip(theta, v, strict=True)])
    return [(after - before) / e for after, before in zip(shifted, grad(theta), strict=True)]


@pytest.mark.parametrize("name", ["b_default", "b_guards", "n_default", "n_guards"])
@pytest.mark.parametrize("products", ["given", "built in"])
def test_matches_the_authors_code(name, products):
    trace = json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_bytes())
    x, y, size = np.array(trace["x"]), np.array(trace["y"]), trace["batch_size"]
    theta = [np.array(trace[key]) for key in ("w1", "b1", "w2", "b2")]
    run, points = Run.start(theta, Config.paper(trace["variant"], **trace["overrides"])), {}
    for t in range(len(trace["step_size"])):
        rows = slice(t * size % len(x), t * size % len(x) + size)
        grad = partial(Network().gradient, np, batch=(x[rows], y[rows], 1.0))
        run = run.step(grad, hvp=partial(authors_product, grad) if products == "given" else None)
        points[str(t + 1)] = {"theta": run.theta, "theta_bar": run.answer}

    for field in "step_size", "momentum", "discount", "averaging":
        first = int(field == "discount")  # γ of step 1 has no effect, and theirs is arbitrary
        ours = [float(getattr(info, field)) for info in run.infos]
        np.testing.assert_allclose(ours[first:], trace[field][first:], rtol=1e-3, err_msg=field)
    for field in "theta", "theta_bar":
        for t, theirs in trace[field].items():
            ours = np.concatenate(points[t][field], axis=None)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3, err_msg=f"{field} {t}")
