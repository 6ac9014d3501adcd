"""The losses of the golden traces, in any array namespace `xp`.

A library with autodiff differentiates `loss`; the others use `gradient` and `product`.
θ is a list of arrays, and a batch is `(x, y, scale)`, where `scale` multiplies the loss.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Arrays = Sequence[Any]


@dataclass(frozen=True)
class Network:
    """The squared error of sigmoid(x w1 + b1) w2 + b2. Its four arrays may be folded at will."""

    def loss(self, xp: Any, theta: Arrays, batch: Arrays) -> Any:
        x, _, scale = batch
        _, error = self._forward(xp, self._unfolded(xp, theta, batch), batch)
        return scale * (xp.sum(error * error) / x.shape[0])

    def gradient(self, xp: Any, theta: Arrays, batch: Arrays) -> list[Any]:
        weights, x = self._unfolded(xp, theta, batch), batch[0]
        h, error = self._forward(xp, weights, batch)
        back = (error @ weights[2].T) * h * (1 - h)
        parts = x.T @ back, xp.sum(back, axis=0), h.T @ error, xp.sum(error, axis=0)
        return self._folded(xp, parts, theta, batch)

    def product(self, xp: Any, theta: Arrays, v: Arrays, batch: Arrays) -> list[Any]:
        """The derivative of each line of `gradient` along v."""
        weights, x = self._unfolded(xp, theta, batch), batch[0]
        w2, (d_w1, d_b1, d_w2, d_b2) = weights[2], self._unfolded(xp, v, batch)
        h, error = self._forward(xp, weights, batch)
        d_h = h * (1 - h) * (x @ d_w1 + d_b1)
        d_error = d_h @ w2 + h @ d_w2 + d_b2
        d_back = (d_error @ w2.T + error @ d_w2.T) * h * (1 - h)
        d_back = d_back + (error @ w2.T) * (1 - 2 * h) * d_h
        for_w2 = d_h.T @ error + h.T @ d_error
        parts = x.T @ d_back, xp.sum(d_back, axis=0), for_w2, xp.sum(d_error, axis=0)
        return self._folded(xp, parts, theta, batch)

    def _forward(self, xp: Any, weights: Arrays, batch: Arrays) -> tuple[Any, Any]:
        (w1, b1, w2, b2), (x, y, _) = weights, batch
        h = 0.5 + 0.5 * xp.tanh(0.5 * (x @ w1 + b1))
        return h, h @ w2 + b2 - y

    def _unfolded(self, xp: Any, theta: Arrays, batch: Arrays) -> list[Any]:
        shapes = (batch[0].shape[1], -1), (-1,), (-1, batch[1].shape[1]), (-1,)
        return [xp.reshape(p, shape) for p, shape in zip(theta, shapes, strict=True)]

    def _folded(self, xp: Any, parts: Arrays, theta: Arrays, batch: Arrays) -> list[Any]:
        x, _, scale = batch
        pairs = zip(parts, theta, strict=True)
        return [scale * xp.reshape(part * (2 / x.shape[0]), p.shape) for part, p in pairs]


@dataclass(frozen=True)
class Linear:
    """The mean penalty of the errors x w − y: their "square", "absolute" or "soft" absolute."""

    penalty: str

    def loss(self, xp: Any, theta: Arrays, batch: Arrays) -> Any:
        x, _, scale = batch
        return scale * (xp.sum(self._penalty(xp, theta, batch)[0]) / x.shape[0])

    def gradient(self, xp: Any, theta: Arrays, batch: Arrays) -> list[Any]:
        x, _, scale = batch
        return [scale * (x.T @ self._penalty(xp, theta, batch)[1] / x.shape[0])]

    def product(self, xp: Any, theta: Arrays, v: Arrays, batch: Arrays) -> list[Any]:
        x, _, scale = batch
        return [scale * (x.T @ (self._penalty(xp, theta, batch)[2] * (x @ v[0])) / x.shape[0])]

    def _penalty(self, xp: Any, theta: Arrays, batch: Arrays) -> tuple[Any, Any, Any]:
        """Its value, slope and curvature at each error."""
        error = batch[0] @ theta[0] - batch[1]
        if self.penalty == "square":
            return error * error, 2 * error, 2.0
        if self.penalty == "absolute":
            return xp.abs(error), xp.sign(error), 0.0
        root = xp.sqrt(1 + error * error)
        return root, error / root, 1 / root**3


MODELS: dict[str, Network | Linear] = {
    "network": Network(),
    **{penalty: Linear(penalty) for penalty in ("square", "absolute", "soft")},
}
