"""Train a network on handwritten digits with hand-written gradients and no learning rate.

It runs on NumPy, or with --cupy on a GPU, and draws the run beside two of Adam: one at its usual
rate, and the best of a sweep, picked by its test loss.

pip install ".[demo]"
"""

import argparse
import importlib
import math

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from asdm2.plot import plot_run

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--plot", default="demo.png", metavar="FILE")
parser.add_argument("--cupy", action="store_true")
args = parser.parse_args()
if args.steps < 1:
    parser.error("--steps must be 1 or more")

library = "cupy" if args.cupy else "numpy"
xp, ASDM2 = importlib.import_module(library), importlib.import_module(f"asdm2.{library}").ASDM2


def forward(p, x):
    hidden = xp.tanh(x @ p["w1"] + p["b1"])
    logits = hidden @ p["w2"] + p["b2"]
    logits -= logits.max(axis=1, keepdims=True)
    return hidden, logits - xp.log(xp.exp(logits).sum(axis=1, keepdims=True))


def loss_and_grad(p, batch):
    x, y = batch
    hidden, log_probabilities = forward(p, x)
    d_logits = (xp.exp(log_probabilities) - y) / len(x)
    d_hidden = (d_logits @ p["w2"].T) * (1 - hidden**2)
    return -(y * log_probabilities).sum() / len(x), {
        "w1": x.T @ d_hidden,
        "b1": d_hidden.sum(axis=0),
        "w2": hidden.T @ d_logits,
        "b2": d_logits.sum(axis=0),
    }


def adam(p, batches, peak):
    """With a warm-up and a cosine decay."""
    p, m, v, losses = dict(p), dict.fromkeys(p, 0), dict.fromkeys(p, 0), []
    for t, batch in enumerate(batches, 1):
        loss, grad = loss_and_grad(p, batch)
        losses.append(loss)
        done = t / len(batches)
        rate = peak * min(20 * done, (1 + math.cos(math.pi * done)) / 2)
        for k, g in grad.items():
            m[k], v[k] = 0.9 * m[k] + 0.1 * g, 0.999 * v[k] + 0.001 * g * g
            p[k] = p[k] - rate * m[k] / (1 - 0.9**t) / (xp.sqrt(v[k] / (1 - 0.999**t)) + 1e-8)
    return p, losses


images, labels = load_digits(return_X_y=True)
parts = train_test_split(images / 16, np.eye(10)[labels], test_size=0.2, random_state=0)
x, test_x, y, test_y = (xp.asarray(part, dtype="float32") for part in parts)

rng = np.random.default_rng(0)
start = {
    "w1": rng.normal(0, 1 / 8, (64, 64)),
    "b1": np.zeros(64),
    "w2": rng.normal(0, 1 / 8, (64, 10)),
    "b2": np.zeros(10),
}
start = {name: xp.asarray(value, dtype="float32") for name, value in start.items()}
# Fresh noise on each batch. Without it 1,437 images are soon learned by heart, soonest by ASDM2.
noise = xp.asarray(rng.normal(0, 0.3, (args.steps, 64, 64)), dtype="float32")
picks = xp.asarray(rng.integers(len(x), size=(args.steps, 64)))
batches = [(x[rows] + jitter, y[rows]) for rows, jitter in zip(picks, noise, strict=True)]

opt = ASDM2(start)
history = opt.fit(loss_and_grad, batches)
rates = 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1
sweep = {rate: adam(start, batches, rate) for rate in rates}
best = min(rates, key=lambda rate: float(loss_and_grad(sweep[rate][0], (test_x, test_y))[0]))
rivals = {"Adam, 0.001": sweep[1e-3], f"Adam, best of {len(rates)} runs ({best})": sweep[best]}

for name, (params, _) in ({"ASDM2": (opt.params, None)} | rivals).items():
    train, test = (float(loss_and_grad(params, rows)[0]) for rows in ((x, y), (test_x, test_y)))
    right = forward(params, test_x)[1].argmax(axis=1) == test_y.argmax(axis=1)
    print(f"{name:<31}loss {train:.3f}, test loss {test:.3f}, accuracy {float(right.mean()):.1%}")
plot_run(*history, others={name: losses for name, (_, losses) in rivals.items()}, path=args.plot)
print(f"Wrote {args.plot}")
