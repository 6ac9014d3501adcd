"""Properties over shapes, dtypes and scales. The examples are the same in every run."""

import math
from dataclasses import replace

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from asdm2core import Backend, export_state, import_state, init, pack, unpack, unpack_state
from tests.support import CONFIGS, Bowl, Run, assert_same, each, each_config

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=20)
shapes = st.lists(
    st.lists(st.sampled_from([1, 2, 3, 5, 8, 0]), max_size=3).map(tuple), min_size=1, max_size=4
).filter(lambda shapes: any(map(math.prod, shapes)))
# With one parameter, start-up puts β exactly on the bound of line 25, and rounding picks the side.
several = shapes.filter(lambda shapes: sum(map(math.prod, shapes)) > 1)
dtypes = st.sampled_from(["float32", "float64"])
extras = st.fixed_dictionaries(
    {},
    optional={
        "nesterov": st.booleans(),
        "weight_decay": st.just(0.01),
        "clip_norm": st.sampled_from([1e-3, 1.0]),
        "max_step_size": st.just(0.01),
    },
)
scales = st.one_of(st.integers(-36, 36).map(lambda n: 10.0**n), st.sampled_from([0, math.nan]))


def with_extras(config, extras):
    nesterov = extras.get("nesterov", False) and config.tuner == "hypergradient"
    return replace(config, **extras | {"nesterov": nesterov})


@each_config
@seeded
@given(shapes, dtypes, extras, st.lists(st.tuples(scales, st.integers(1, 6)), max_size=6))
@example([()], "float32", {"weight_decay": 0.01}, [(1e-12, 3)])
@example([()], "float32", {"weight_decay": 0.01}, [(1e-9, 4)])
@example([()], "float32", {"clip_norm": 1e-3}, [(1e22, 1)])
def test_any_sequence_of_scales_leaves_a_finite_state(config, shapes, dtype, extras, phases):
    problem = Bowl(shapes, dtype)
    run = Run.start(problem.start, with_extras(config, extras))
    for scale, steps in [*phases, (1.0, 2)]:
        with np.errstate(all="ignore"):
            run = run.train(problem, steps, scale)
        assert run.is_finite()
    assert [(x.shape, x.dtype) for x in run.answer] == [(shape, dtype) for shape in shapes]


# The paper's "n" has an absolute ε, so it is free of scale only roughly.
@each("config", {name: CONFIGS[name] for name in ("default", "b")})
@seeded
@given(several, dtypes, st.integers(-90, 90))
def test_the_scale_of_the_loss_does_not_matter(config, shapes, dtype, exponent):
    problem = Bowl(shapes, dtype)
    usual, scaled = (
        Run.start(problem.start, config).train(problem, 12, k) for k in (1, 2.0**exponent)
    )
    for a, b in zip(scaled.theta, usual.theta, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-3 if dtype == "float32" else 1e-10)


@each_config
@seeded
@given(several, extras, st.integers(1, 3))
def test_packing_changes_nothing(config, shapes, extras, repeats):
    shapes = [shape for shape in shapes[:2] for _ in range(repeats)] + shapes[2:]
    problem, config = Bowl(shapes), with_extras(config, extras)
    layout = tuple(filter(None, (tuple(shapes[:-1]), tuple(shapes[-1:]))))
    theta, backend = pack(problem.start, layout), Backend(layout=layout)
    packed = Run(theta, init(theta, config, backend=backend), config)
    for t in range(12):
        packed = packed.step(
            lambda x, t=t: pack(problem.grad(t)(unpack(x, layout)), layout), backend=backend
        )
    unpacked = Run(unpack(packed.theta, layout), unpack_state(packed.state, config, layout), config)
    apart = Run.start(problem.start, config).train(problem, 12)
    assert unpacked.entries().keys() == apart.entries().keys()
    for a, b in zip(unpacked.train(problem, 2).theta, apart.train(problem, 2).theta, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-8)


@each_config
@seeded
@given(shapes, dtypes, extras, st.integers(0, 12), st.integers(-20, 20))
def test_a_resume_is_exact(config, shapes, dtype, extras, steps, exponent):
    problem, scale = Bowl(shapes, dtype), 10.0**exponent
    run = Run.start(problem.start, with_extras(config, extras)).train(problem, steps, scale)
    resumed = Run(run.theta, *import_state(export_state(run.state, run.config), run.theta))
    assert_same(resumed.train(problem, 3, scale).entries(), run.train(problem, 3, scale).entries())
