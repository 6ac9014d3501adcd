"""The first-order methods, from optax. The paper ran TensorFlow's, so ε is TensorFlow's."""

from typing import NamedTuple

import optax


class Classic(NamedTuple):
    """A method with its step size and, if it has one, its decay factor."""

    name: str
    rate: float
    decay: float | None = None

    def build(self) -> optax.GradientTransformation:
        """Return optax's implementation."""
        match self:
            case ("SGD" | "CM" | "AG", rate, momentum):
                return optax.sgd(rate, momentum, nesterov=self.name == "AG")
            case ("Adam", rate, float(decay)):
                return optax.adam(rate, b1=decay)
            case ("AdaGrad", rate, None):
                return optax.adagrad(rate)
            case ("AdaDelta", rate, float(decay)):
                return optax.adadelta(rate, rho=decay, eps=1e-8)
            case ("RMSProp", rate, float(decay)):
                return optax.rmsprop(rate, decay=decay)
        raise ValueError(f"{self} is no method; start from one of methods.DEFAULTS.")


# TensorFlow 1 has defaults for Adam and AdaDelta alone. The other rates are torch.optim's for
# AdaGrad and RMSProp, and the customary 0.01 with momentum 0.9.
DEFAULTS = {
    method.name: method
    for method in (
        Classic("SGD", 0.01),
        Classic("CM", 0.01, 0.9),
        Classic("AG", 0.01, 0.9),
        Classic("Adam", 0.001, 0.9),
        Classic("AdaGrad", 0.01),
        Classic("AdaDelta", 0.001, 0.95),
        Classic("RMSProp", 0.01, 0.9),
    )
}
