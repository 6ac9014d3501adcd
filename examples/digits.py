"""Train a network on handwritten digits with hand-written gradients and no learning rate.

It runs on NumPy, or with --cupy on a GPU, and draws the run beside Adam's at its usual rate.

pip install ".[demo]"
"""

import argparse
import importlib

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


def adam(p, batches, rate=1e-3):
    p, m, v, losses = dict(p), dict.fromkeys(p, 0), dict.fromkeys(p, 0), []
    for t, batch in enumerate(batches, 1):
        loss, grad = loss_and_grad(p, batch)
        losses.append(loss)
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
batches = [(x[rows], y[rows]) for rows in xp.asarray(rng.integers(len(x), size=(args.steps, 64)))]

opt = ASDM2(start)
history = opt.fit(loss_and_grad, batches)
adam_params, adam_losses = adam(start, batches)

for name, params in ("ASDM2", opt.params), ("Adam, 1e-3", adam_params):
    loss = loss_and_grad(params, (x, y))[0]
    right = forward(params, test_x)[1].argmax(axis=1) == test_y.argmax(axis=1)
    print(f"{name:<12}training loss {float(loss):.2e}, test accuracy {float(right.mean()):.1%}")
plot_run(*history, others={"Adam, 1e-3": adam_losses}, path=args.plot)
print(f"Wrote {args.plot}")
