"""Ordinary situations in which an optimizer can silently do worse than Adam.

Each takes a transformation and a key, and gives the error after a run. Lower is better.
"""

import jax
import jax.numpy as jnp
import optax
from jax import random


def mlp(key, *sizes):
    """Drawn as PyTorch draws it."""
    keys = iter(random.split(key, 2 * len(sizes)))
    return [
        [random.uniform(next(keys), shape, minval=-1) / a**0.5 for shape in ((a, b), (b,))]
        for a, b in zip(sizes, sizes[1:], strict=False)
    ]


def forward(layers, x):
    for w, b in layers[:-1]:
        x = jax.nn.gelu(x @ w + b)
    return x @ layers[-1][0] + layers[-1][1]


def stepped(tx, params, state, loss):
    updates, state = tx.update(jax.grad(loss)(params), state, params)
    return optax.apply_updates(params, updates), state


def fit(tx, params, steps, key, loss, after=lambda params: params):
    """`loss(params, key, t)` draws its own batch."""

    def step(carry, t):
        params, state = stepped(tx, *carry, lambda p: loss(p, random.fold_in(key, t), t))
        return (after(params), state), None

    return jax.lax.scan(step, (params, tx.init(params)), jnp.arange(steps))[0][0]


def regression_error(layers, key, truth, rows, noise):
    x, jitter = (
        random.normal(k, (rows, n)) for k, n in zip(random.split(key), (8, 1), strict=True)
    )
    return jnp.mean((forward(layers, x) - jnp.tanh(x @ truth) - noise * jitter) ** 2)


def a_projection_after_each_step(tx, key):
    a, b, c = random.split(key, 3)
    target = random.uniform(c, (40, 30))

    def loss(params, *_):
        return jnp.mean((params[0] @ params[1] - target) ** 2)

    start = [random.uniform(a, (40, 6)), random.uniform(b, (6, 30))]
    return loss(fit(tx, start, 1500, key, loss, optax.projections.projection_non_negative))


def a_step_into_nan(tx, key):
    x = 1 + 0.3 * random.normal(key, (2048, 3))

    def loss(params, x):
        return jnp.mean(2 * jnp.log(jnp.sqrt(params[1])) + (x - params[0]) ** 2 / params[1])

    start = [jnp.ones(3), jnp.full(3, 5.0)]
    params = fit(tx, start, 2000, key, lambda p, k, _: loss(p, random.choice(k, x, (64,))))
    return loss(params, x) - jnp.mean(jnp.log(x.var(0))) - 1


def two_players(tx, key):
    a, b, c = random.split(key, 3)
    mean, softplus = jnp.array([2.0, -1.0]), jax.nn.softplus

    def step(carry, key):
        (maker, its_state), (critic, state) = carry
        z, real = (
            random.normal(k, (128, n)) for k, n in zip(random.split(key), (4, 2), strict=True)
        )
        real, fake = mean + 0.5 * real, forward(maker, z)
        critic, state = stepped(
            tx,
            critic,
            state,
            lambda p: jnp.mean(softplus(-forward(p, real)) + softplus(forward(p, fake))),
        )
        made = stepped(
            tx, maker, its_state, lambda p: jnp.mean(softplus(-forward(critic, forward(p, z))))
        )
        return (made, (critic, state)), made[0]

    players = tuple((p, tx.init(p)) for p in (mlp(a, 4, 32, 2), mlp(b, 2, 32, 32, 1)))
    makers = jax.lax.scan(step, players, random.split(c, 1500))[1]

    def error(maker):
        fake = forward(maker, random.normal(key, (1024, 4)))
        return jnp.linalg.norm(fake.mean(0) - mean) + jnp.linalg.norm(fake.std(0) - 0.5)

    # Under Adam the players circle, so that the error at any one step is luck.
    return jnp.mean(jax.vmap(error)(jax.tree.map(lambda x: x[999::10], makers)))


def rarely_used_experts(tx, key):
    *keys, last = random.split(key, 4)
    truths, odds = random.normal(last, (3, 8, 1)), jnp.array([2.3, 0.03, 0.01])

    def errors(experts, key, rows, noise):
        pairs = zip(experts, truths, strict=True)
        return jnp.stack([regression_error(x, key, truth, rows, noise) for x, truth in pairs])

    def loss(experts, key, _):
        return errors(experts, key, 16, 0.1)[random.choice(key, 3, p=odds / odds.sum())]

    return errors(fit(tx, [mlp(k, 8, 16, 1) for k in keys], 3000, key, loss), key, 512, 0).max()


def a_long_tailed_embedding(tx, key):
    table, y = random.normal(key, (2, 2000, 16))
    odds = jnp.arange(1.0, 2001) ** -1.5

    def loss(table, key, _):
        rows = random.choice(key, 2000, (32,), p=odds / odds.sum())
        return jnp.mean((table[rows] - y[rows]) ** 2)

    return jnp.mean((fit(tx, table, 2000, key, loss) - y) ** 2)


def the_target_changes(tx, key):
    truths = random.normal(key, (2, 8, 1))

    def loss(layers, key, t):
        return regression_error(layers, key, truths[t // 8000], 32, 0.3)

    return regression_error(fit(tx, mlp(key, 8, 32, 1), 8150, key, loss), key, truths[1], 2048, 0)


def weight_decay_on_large_targets(tx, key):
    truth = 100 * random.normal(key, (8, 1))

    def loss(layers, key, rows):
        x = random.normal(key, (rows, 8))
        return jnp.mean((forward(layers, x) - x @ truth - 500) ** 2)

    return loss(fit(tx, mlp(key, 8, 32, 1), 2000, key, lambda p, k, _: loss(p, k, 32)), key, 2048)
