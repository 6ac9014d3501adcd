"""With γ = 1 and β, λ, μ and s held fixed, the sensitivities are true derivatives."""

import math

import autograd
import autograd.numpy as anp
import numpy as np
import pytest

from asdm2core import Config, export_state, import_state, init
from tests.support import Run, each

STEPS, BETA, LAMBDA, MU = 10, 0.01, 0.7, 0.8
rng = np.random.default_rng(0)
START, X = rng.standard_normal(7), rng.standard_normal((STEPS, 5, 7))
LEAF = np.array([0, 0, 0, 0, 1, 1, 1])  # the array that each entry of the flat θ belongs to

# The settings, and the further arguments of step t.
EXTRAS = {
    "plain": ({}, lambda t: {}),
    "weight decay": ({"weight_decay": 0.3}, lambda t: {}),
    "clip": ({"clip_norm": 1.5}, lambda t: {}),
    "cap": ({"max_step_size": BETA / 2}, lambda t: {}),
    "multiplier": ({}, lambda t: {"multiplier": 1 - t / STEPS}),
    "all, by array": (
        {"clip_norm": 1.5, "max_step_size": BETA / 2},
        lambda t: {"multiplier": [1 - t / STEPS, 0.3], "weight_decay": [0.3, 0.0]},
    ),
}


def gradient(theta, t):
    """Of a loss whose Hessian is full and changes with θ."""
    return anp.dot(anp.tanh(anp.dot(X[t], theta)), X[t]) / 3


def split(vector):
    return [vector[LEAF == 0], vector[LEAF == 1]]


def past_start_up(config):
    saved = export_state(init(split(START), config), config)
    saved["state"] |= {
        "calls": config.t0,
        "starting": False,
        "t": config.t0,
        "gauge.peak": 1.0,
        "tuner.started": config.t0,
        "tuner.alpha": math.log(BETA),
        "tuner.eta": -math.log1p(-LAMBDA),
        "tuner.nu": -math.log1p(-MU),
    }
    return Run(split(START), *import_state(saved, split(START)))


def unrolled(settings, config, scales, options, clips):
    """θ, m and θ̄ after all steps, as a function of β, λ and μ."""
    beta, lam, mu = settings[0], settings[1], settings[2]
    theta, m, theta_bar = START, np.zeros(7), START
    for t, s in enumerate(scales):
        given = {"multiplier": 1.0, "weight_decay": config.weight_decay} | options(t)
        k, decay = (
            np.broadcast_to(given[name], 2)[LEAF] for name in ("multiplier", "weight_decay")
        )
        g = gradient(theta, t)
        if config.clip_norm and anp.linalg.norm(g) > config.clip_norm:
            g = g * config.clip_norm / anp.linalg.norm(g)
            clips.add(t)
        d = k * (s * g + decay * theta)
        theta_bar = mu * theta_bar + (1 - mu) * theta
        m = lam * m - beta * d
        theta = theta + (lam * m - beta * d if config.nesterov else m)
    return anp.stack([theta, m, theta_bar])


@pytest.mark.parametrize("variant", ["b", "n"])
@pytest.mark.parametrize("nesterov", [False, True], ids=["momentum", "nesterov"])
@each("extras", EXTRAS)
def test_sensitivities_equal_autodiff(variant, nesterov, extras):
    settings, options = extras
    config = Config.paper(variant, delta=0.0, nesterov=nesterov, **settings)
    run, scales, clips = past_start_up(config), [], set()
    for t in range(STEPS):

        def hvp(theta, v, t=t):
            jvp = autograd.make_jvp(gradient)(np.concatenate(theta), t)
            return split(jvp(np.concatenate(v))[1])

        run = run.step(lambda x, t=t: split(gradient(np.concatenate(x), t)), hvp=hvp, **options(t))
        squares = run.state.mean_square
        scales.append(1 / np.sqrt(np.concatenate(squares) + config.eps) if squares else 1.0)

    held = np.array([config.max_step_size or BETA, LAMBDA, MU])
    for info in run.infos:
        used = [info.step_size, info.momentum, info.averaging, info.discount]
        np.testing.assert_allclose(used, [*held, 1], rtol=1e-12)

    derivative = autograd.make_jvp(unrolled)(held, config, scales, options, clips)
    (end, by_beta), (_, by_lambda), (_, by_mu) = map(derivative, np.eye(3))
    assert 0 < len(clips) < STEPS or config.clip_norm is None
    tuner = run.state.tuner
    for ours, theirs in (
        ((run.theta, run.state.m, run.answer), end),
        (tuner.by_step_size, by_beta),
        (tuner.by_momentum, by_lambda),
        ([tuner.u], by_mu[2:]),
    ):
        np.testing.assert_allclose([np.concatenate(x) for x in ours], theirs, rtol=1e-9, atol=1e-13)
