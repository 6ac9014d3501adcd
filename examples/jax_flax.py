"""Train a Flax NNX network with dropout and BatchNorm on handwritten digits.

pip install ".[jax]" flax scikit-learn
"""

import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from sklearn.datasets import load_digits

import asdm2.jax


def network(rngs):
    return nnx.Sequential(
        nnx.Linear(64, 32, use_bias=False, rngs=rngs),
        nnx.BatchNorm(32, momentum=0.9, rngs=rngs),
        nnx.relu,
        nnx.Dropout(0.2, rngs=rngs),
        nnx.Linear(32, 10, rngs=rngs),
    )


def loss(model, x, y):
    return optax.softmax_cross_entropy_with_integer_labels(model(x), y).mean()


@nnx.jit
def train_step(model, optimizer, x, y):
    # The default needs only `grads`. A preset's further evaluations work on a copy of the model,
    # so they draw the same dropout mask as the pass below, and leave BatchNorm's statistics alone.
    graph, _, rest = nnx.split(nnx.clone(model), nnx.Param, ...)

    def value_fn(params):
        return loss(nnx.merge(graph, params, rest, copy=True), x, y)

    value, grads = nnx.value_and_grad(loss)(model, x, y)
    optimizer.update(model, grads, value_fn=value_fn, grad=grads)
    return value


def trained_model(model, optimizer, batches):
    """A copy with the averaged weights, and with BatchNorm statistics gathered at them."""
    answer = nnx.clone(model)
    nnx.update(answer, asdm2.jax.averaged(nnx.state(model, nnx.Param), optimizer.opt_state))
    for x in batches:
        answer(x)
    answer.eval()
    return answer


def main(steps=600):
    images, labels = load_digits(return_X_y=True)
    images = np.float32(images / 16)
    batches = np.random.default_rng(0).integers(1500, size=(steps, 64))

    model = network(nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, asdm2.jax.optimizer(), wrt=nnx.Param)
    for step, rows in enumerate(batches, 1):
        value = train_step(model, optimizer, images[rows], labels[rows])
        if step % 100 == 0:
            rate = asdm2.jax.info(optimizer.opt_state).rate
            print(f"step {step}: loss {value:.3f}, rate {rate:.2g}")

    answer = trained_model(model, optimizer, images[batches[-30:]])
    accuracy = jnp.mean(answer(images[1500:]).argmax(axis=1) == labels[1500:])
    print(f"held-out accuracy: {accuracy:.3f}")
    return accuracy


if __name__ == "__main__":
    main()
