"""What the one optimizer behind `asdm2.numpy` and `asdm2.cupy` must do on every library."""

import math
from collections import namedtuple
from dataclasses import replace

import numpy as np
import pytest

from asdm2 import Config
from asdm2.numpy import ASDM2 as NumPyASDM2
from asdm2core import import_state
from tests.support import Bowl, Run, assert_same, each, each_config, each_dtype

SHAPES = [(4, 3), (3,), (4, 3), (), (2, 2, 3)]
Layer = namedtuple("Layer", "w b")

# How to put five arrays into a container, and how to get them out.
CONTAINERS = {
    "list": (list, list),
    "dict": (lambda x: dict(zip("edcba", x, strict=True)), lambda x: [x[key] for key in "edcba"]),
    "nested": (
        lambda x: {"layers": [Layer(*x[:2]), (x[2], x[3])], 7: x[4]},
        lambda x: [x["layers"][0].w, x["layers"][0].b, *x["layers"][1], x[7]],
    ),
}


def train(opt, problem, steps):
    for _ in range(steps):
        opt.step(problem.grad(opt.steps))
    return opt


def entries(opt):
    saved = opt.state_dict()
    return saved["theta"] | saved["state"]


class Contract:
    """A subclass gives the `ASDM2` to test, and `convert`, which takes a NumPy array to it."""

    def bowl(self, dtype="float64"):
        return Bowl(SHAPES, dtype, self.convert)

    def assert_close(self, arrays, expected, tolerance):
        arrays = dict(enumerate(map(self.ASDM2._to_host, arrays)))
        assert_same(arrays, dict(enumerate(expected)), tolerance)

    @each_config
    @each("container", CONTAINERS)
    def test_any_container_follows_the_core(self, config, container):
        (put, get), problem = container, self.bowl()
        opt = self.ASDM2(put(problem.start), config)
        for t in range(12):
            info = opt.step(lambda x, t=t: put(problem.grad(t)(get(x))))
        core = Run.start(Bowl(SHAPES).start, config).train(Bowl(SHAPES), 12)
        self.assert_close(get(opt.params), core.answer, 1e-9)
        self.assert_close(get(opt.iterate), core.theta, 1e-9)
        assert info is opt.info
        assert float(info.step_size) == pytest.approx(core.info.step_size, rel=1e-9)

    @each_config
    @each_dtype
    def test_one_array_keeps_its_dtype_and_device(self, config, dtype):
        start = self.convert(np.zeros((3, 2), dtype))
        opt = self.ASDM2(start, config)
        for _ in range(5):
            opt.step(lambda x: x - 1)
        for x in opt.params, opt.iterate, opt.info.step_size, opt.info.rate:
            assert (x.dtype, x.device) == (start.dtype, start.device)
        assert opt.params.shape == (3, 2)

    def test_it_shares_no_memory_with_the_caller(self):
        start, buffer = (self.convert(np.zeros(3)) for _ in range(2))

        def into_one_buffer(x):
            buffer[...] = x - 1
            return buffer

        opt, twin = (self.ASDM2(start, Config.paper("n")) for _ in range(2))
        start[...] = 7
        for _ in range(3):
            opt.step(into_one_buffer)
            twin.step(lambda x: x - 1)
            opt.params[...] = opt.iterate[...] = 7
            for value in entries(opt).values():
                if isinstance(value, np.ndarray):
                    value[...] = 7
        assert_same(entries(opt), entries(twin))
        assert np.abs(entries(opt)["theta"]).max() < 2

    @each_config
    def test_multipliers_and_decays_by_array(self, config):
        put, get = CONTAINERS["nested"]
        config, problem = replace(config, weight_decay=0.2), self.bowl()
        opt = self.ASDM2(
            put(problem.start),
            config,
            multiplier={"layers": [0.5, (1, 0)], 7: 1},
            weight_decay={"layers": [(None, 0), 0.1], 7: None},
        )
        for t in range(8):
            opt.step(lambda x, t=t: put(problem.grad(t)(get(x))), multiplier=0.5)
        options = {"multiplier": [0.25, 0.25, 0.5, 0, 0.5], "weight_decay": [0.2, 0, 0.1, 0.1, 0.2]}
        core = Run.start(Bowl(SHAPES).start, config).train(Bowl(SHAPES), 8, **options)
        self.assert_close(get(opt.iterate), core.theta, 1e-9)

    @each_config
    def test_a_file_resumes_exactly_with_its_own_config(self, config, tmp_path):
        problem = self.bowl("float32")
        opt = train(self.ASDM2(problem.start, config), problem, 7)
        opt.save(tmp_path / "run")
        resumed = self.ASDM2(problem.start, Config.paper("b", delta=0.1))
        resumed.load(tmp_path / "run")
        assert resumed.config == config
        assert_same(entries(train(resumed, problem, 7)), entries(train(opt, problem, 7)))

    @each_config
    def test_checkpoints_move_to_numpy_to_the_core_and_back(self, config):
        problem, on_host = self.bowl(), Bowl(SHAPES)
        saved = train(self.ASDM2(problem.start, config), problem, 6).state_dict()
        theta = list(saved["theta"].values())
        core = Run(theta, *import_state(saved, theta)).train(on_host, 8)
        other, back = NumPyASDM2(on_host.start), self.ASDM2(problem.start)
        other.load_state_dict(saved)
        back.load_state_dict(train(other, on_host, 4).state_dict())
        straight = Run.start(on_host.start, config).train(on_host, 14)
        self.assert_close(train(back, problem, 4).params, straight.answer, 1e-9)
        assert_same(dict(enumerate(core.answer)), dict(enumerate(straight.answer)), 1e-9)

    def test_fit_skips_a_bad_batch_and_stops_on_request(self):
        opt, seen = self.ASDM2(self.convert(np.zeros(()))), []

        def callback(optimizer, loss):
            seen.append(loss)
            return optimizer.steps == 4

        with np.errstate(all="ignore"):
            losses, infos = opt.fit(
                lambda x, y: ((x - y) ** 2, 2 * (x - y)),
                [3.0, 3.0, math.nan, 3.0, 3.0],
                callback=callback,
                progress=False,
            )
        assert [bool(info.skipped) for info in infos] == [False, False, True, False]
        assert list(map(id, seen)) == list(map(id, losses))
        assert float(losses[3]) < float(losses[0]) == 9

    @pytest.mark.parametrize(
        ("change", "error", "message"),
        [
            (lambda g: [*g.values()], TypeError, "gave a list for theta. Give a dict"),
            (lambda g: (0.5, g), TypeError, "not the loss"),
            (lambda g: {"w": g["w"]}, ValueError, r"keys \['w'\] for theta, which has"),
            (lambda g: g | {"b": g["b"][:1]}, ValueError, r"gave 1 items for theta\['b'\]"),
            (lambda g: g | {"w": g["w"].T}, ValueError, r"shape \(3, 2\) for theta\['w'\]"),
            (lambda g: g | {"w": g["w"] > 0}, TypeError, r"dtype .*bool for theta\['w'\]. Cast"),
            (lambda g: g | {"w": None}, TypeError, r"NoneType for theta\['w'\]. Convert"),
        ],
    )
    def test_a_wrong_gradient_is_named_and_changes_nothing(self, change, error, message):
        w, b = self.convert(np.ones((2, 3))), self.convert(np.ones(2))
        opt = self.ASDM2({"w": w, "b": [b, b]})
        opt.step(lambda x: x)
        before = entries(opt)
        with pytest.raises(error, match=f"^grad .*{message}"):
            opt.step(change)
        assert_same(entries(opt), before)

    def test_unusable_parameters(self):
        with pytest.raises(TypeError, match=r"int64 for theta\['n'\]. Cast it"):
            self.ASDM2({"n": self.convert(np.zeros(2, "int64"))})
        with pytest.raises(TypeError, match=r"builtins.float for theta\[0\]. Convert it"):
            self.ASDM2([1.0, 2.0])
        with pytest.raises(ValueError, match="theta is empty"):
            self.ASDM2({})
