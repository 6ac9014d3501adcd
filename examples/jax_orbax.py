"""Fit a linear model, saving with Orbax. Run it again with more steps, and it resumes exactly.

pip install ".[jax]" orbax-checkpoint
"""

import argparse
from dataclasses import asdict
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp

import asdm2.jax
from asdm2 import Config


def loss(params, step):
    x = jax.random.normal(jax.random.key(step), (32, 8))
    return jnp.mean((x @ params["w"] + params["b"] - jnp.cumsum(x, axis=1) - 1) ** 2)


def restore(manager, step, params):
    """The parameters and the state, and the config that they were saved with."""

    def item(**args):
        (restored,) = manager.restore(step, args=ocp.args.Composite(**args)).values()
        return restored

    settings = item(config=ocp.args.JsonRestore())
    if settings.keys() != asdict(Config()).keys():  # saved by an earlier version
        old = item(run=ocp.args.StandardRestore())
        state, config = asdm2.jax.upgrade_state(old["state"], settings, old["params"])
        return {"params": old["params"], "state": state}, config
    config = Config(**settings)
    target = {"params": params, "state": asdm2.jax.optimizer(config).init(params)}
    return item(run=ocp.args.StandardRestore(target)), config


def train(folder, steps, config):
    """Train up to step `steps`. A run that is resumed keeps the config that it began with."""
    with ocp.CheckpointManager(Path(folder).resolve()) as manager:
        done = manager.latest_step() or 0
        params = {"w": jnp.zeros((8, 8)), "b": jnp.zeros(8)}
        if done:
            run, config = restore(manager, done, params)
        else:
            run = {"params": params, "state": asdm2.jax.optimizer(config).init(params)}
        tx = asdm2.jax.optimizer(config)

        @jax.jit
        def train_step(params, state, step):
            grads = jax.grad(loss)(params, step)
            # Only the paper's presets need the keywords.
            updates, state = tx.update(grads, state, params, value_fn=loss, grad=grads, step=step)
            return {"params": optax.apply_updates(params, updates), "state": state}

        for step in range(done, steps):
            run = train_step(**run, step=step)
        # Save the parameters that training goes on from, and not their average.
        items = {"run": ocp.args.StandardSave(run), "config": ocp.args.JsonSave(asdict(config))}
        manager.save(steps, args=ocp.args.Composite(**items))
    answer = asdm2.jax.averaged(**run)
    print(f"step {max(done, steps)}, resumed from {done}: loss {loss(answer, steps):.3g}")
    return run


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="where checkpoints are kept")
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    train(args.folder, args.steps, Config())
