"""Train an Equinox network on handwritten digits, behind a clip and over micro-batches.

pip install ".[jax]" equinox scikit-learn
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import asdm2.jax

tx = optax.chain(optax.clip_by_global_norm(1.0), asdm2.jax.optimizer())


@eqx.filter_jit
def train_step(model, state, micro_batches):
    params, static = eqx.partition(model, eqx.is_inexact_array)

    def loss(params, batch):
        logits = jax.vmap(eqx.combine(params, static))(batch[0])
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean()

    value, grads = jax.value_and_grad(asdm2.jax.accumulated(loss, micro_batches))(params)
    updates, state = tx.update(grads, state, params)
    return eqx.apply_updates(model, updates), state, value


def main(steps=600):
    images, labels = load_digits(return_X_y=True)
    images = np.float32(images / 16)
    batches = np.random.default_rng(0).integers(1500, size=(steps, 4, 16))

    model = eqx.nn.MLP(64, 10, width_size=32, depth=1, key=jax.random.key(0))
    state = tx.init(eqx.filter(model, eqx.is_inexact_array))
    for step, rows in enumerate(batches, 1):
        model, state, value = train_step(model, state, (images[rows], labels[rows]))
        if step % 100 == 0:
            print(f"step {step}: loss {value:.3f}, rate {asdm2.jax.info(state).rate:.2g}")

    answer = asdm2.jax.averaged(model, state)
    accuracy = jnp.mean(jax.vmap(answer)(images[1500:]).argmax(axis=1) == labels[1500:])
    print(f"held-out accuracy: {accuracy:.3f}")
    return accuracy


if __name__ == "__main__":
    main()
