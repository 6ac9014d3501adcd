"""The optimizer that users see."""

import json
from typing import Any

import torch
from torch import Tensor, nn

from asdm2core import Config, Info, freeze

from ._closure import Replay, evaluate
from ._engines import Engine
from ._modules import Modules
from ._products import NotExact, Products
from ._run import Run
from ._saving import Saved, restore, save
from ._tree import mapped
from ._weights import Weights, signature


class ASDM2(torch.optim.Optimizer):
    """ASDM2."""

    def __init__(
        self,
        params: Any,
        config: Config | None = None,
        *,
        module: nn.Module | None = None,
        average: bool = True,
    ) -> None:
        if isinstance(params, nn.Module):
            module, params = params, params.parameters()
        self.config = config or Config()
        super().__init__(params, {"lr": 1.0, "weight_decay": self.config.weight_decay})
        self._module, self.average, self._exact = module, average, True
        self._run: Any = None
        self._info: Any = None

    @property
    def info(self) -> Info:
        return mapped(self._run.engine.tensor, self._info)

    def _current(self, saved: Any = None) -> Run:
        if (
            saved
            or self._run is None
            or self._run.weights.signature != signature(self.param_groups)
        ):
            saved = saved or (self._run and save(self._run))
            weights = Weights(self.param_groups, ())
            run = Run(
                weights, Config(**saved.shared["config"]) if saved else self.config, Engine(weights)
            )
            if saved:
                restore(run, saved)
            self._run, self._modules, self.config = (
                run,
                Modules(self._module, weights.params),
                run.config,
            )
        return self._run

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        if closure is None:
            return None
        run = self._current()
        params, buffers = run.weights.params, self._modules.buffers
        run.adopt_edits()
        buffers.begin()
        replay = Replay(closure, params, self._modules)
        try:
            run.place(run.theta)
            loss = evaluate(closure, params)
            products = Products(replay, params, None)
            grads = [p.grad for p in params]

            def grad(point: Any) -> Any:
                run.place(run.flat(point))
                with replay.unseen():
                    replay()
                    return run.collect()

            def hvp(theta: Any, v: Any) -> Any:
                products._graph = None
                run.place(run.theta)
                with replay.unseen():
                    products.multiply(run.flat(v).views)
                    return run.collect()

            try:
                self._info = run.step(
                    self.param_groups, grad=grad, hvp=hvp if self._exact else None
                )
            except NotExact:
                self._exact = False
                self._info = run.step(self.param_groups, grad=grad)
        except BaseException:
            buffers.rewind()
            run.place(run.held)
            raise
        buffers.rewind_if(self._info.skipped)
        run.hold(self.average)
        run.place(run.held)
        return loss

    def freeze(self) -> None:
        self._run.state = freeze(self._run.state)

    @torch.no_grad()
    def state_dict(self) -> dict[str, Any]:
        result, saved = super().state_dict(), save(self._current())
        params = [p for g in self.param_groups for p in g["params"]]
        result["state"] = {
            i: {k: v.clone() for k, v in saved.tensors[p].items()}
            for i, p in enumerate(params)
            if p in saved.tensors
        }
        result["param_groups"][0]["asdm2"] = json.dumps(saved.shared, default=Tensor.item)
        return result

    @torch.no_grad()
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        params = [p for g in self.param_groups for p in g["params"]]
        shared = json.loads(state_dict["param_groups"][0]["asdm2"])
        self._current(Saved(shared, {params[i]: x for i, x in state_dict["state"].items()}))
        super().load_state_dict({**state_dict, "state": {}})
