"""Bind the core to a library that has no adapter, HIPS autograd, and check it with the kit.

pip install ".[numpy]" autograd
"""

import autograd
import autograd.numpy as anp

from asdm2 import parity
from asdm2core import Config, averaged, init, step


class ASDM2:
    def __init__(self, theta, config=None, exact=True):
        self.theta, self.config, self.exact = list(theta), config or Config(), exact
        self.state = init(self.theta, self.config)

    def step(self, loss):
        """`loss(theta)` is the loss on this step's batch."""
        grad = autograd.grad(loss)

        def hvp(theta, v):
            # The Hessian is symmetric, so the gradient's vector-Jacobian product is H v.
            return autograd.make_vjp(grad)(theta)[0](v)

        self.theta, self.state, info = step(
            self.theta, self.state, self.config, grad=grad, hvp=hvp if self.exact else None
        )
        return info

    @property
    def params(self):
        return averaged(self.theta, self.state)


def replay(case):
    opt = ASDM2(case.theta, Config(**case.config), case.exact)
    for batch in case.batches:
        info = opt.step(lambda theta, batch=batch: case.model.loss(anp, theta, batch))
        yield info, opt.params


if __name__ == "__main__":
    worst = parity.check(replay)
    print(f"All golden traces match. The worst error is {worst.error:.1e}, at {worst.place()}.")
