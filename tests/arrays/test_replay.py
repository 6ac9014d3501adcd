"""A replay gives what the function itself gives, however its loops are cut."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asdm2core
from asdm2._replay import Namespace, Recorder, _source, repeat, sum_each
from asdm2.numpy import ASDM2
from tests.support import Bowl, assert_same, each_config

xp = Namespace()

OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: 0.5 - a,
    lambda a, b: xp.sqrt(a**2 + 1),
    lambda a, b: a / (1 + xp.sum(b * b)),
    lambda a, b: a - xp.max(b),
    lambda a, b: xp.where(xp.sum(a) > 0.1234, a, b),
    lambda a, b: xp.where(a > 0.1234, a, b),
    lambda a, b: a[::-1] * 1.0,
    lambda a, b: a[::-1] - b,
    lambda a, b: xp.concat([a[::-1][:1], b[1:]]) + b,
    lambda a, b: xp.astype(a > 0.1234, b.dtype),
]
picks = st.integers(0, 99)


def replayed(function, *args):
    return Recorder().replay(function, *args)(*args)


@settings(max_examples=500, deadline=None, derandomize=True, database=None)
@given(
    lines=st.lists(st.tuples(st.sampled_from(OPERATIONS), picks, picks), min_size=1, max_size=10),
    writes=st.dictionaries(st.integers(0, 2), picks),
    results=st.lists(picks, max_size=3),
    shape=st.sampled_from([(7,), (4, 2)]),
    chunk=st.sampled_from([1, 3, 100]),
)
def test_any_function_that_ends_by_overwriting_arguments(lines, writes, results, shape, chunk):
    def function(*args):
        known = list(args)
        for operation, a, b in lines:
            known.append(operation(known[a % len(known)], known[b % len(known)]))
        made = known[len(args) :]
        for target, source in writes.items():
            args[target][...] = made[source % len(made)]
        return tuple(made[i % len(made)] for i in results)

    def outcome(run):
        args = tuple(np.random.default_rng(0).uniform(-1, 1, (3, *shape)))
        return np.stack([*run(function, *args), *args])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_source, "CHUNK", chunk)
        got = outcome(replayed)
    np.testing.assert_allclose(got, outcome(lambda f, *args: f(*args)), rtol=1e-9, atol=1e-12)


@each_config
@pytest.mark.parametrize("chunk", [7, 10_000])
def test_steps_in_chunks_are_those_of_the_bare_core(config, chunk, monkeypatch):
    monkeypatch.setattr(_source, "CHUNK", chunk)
    config = replace(config, block=8, weight_decay=0.01, clip_norm=1.0)
    problem = Bowl([(16, 24), (5,), (3, 2)])
    opt, theta = ASDM2(problem.start, config), problem.start
    state = asdm2core.init(theta, config)
    for t in range(1, 30):
        grad, k = problem.grad(t, np.nan if t in (15, 23) else 1.0), 1 - t / 100
        theta, state, _ = asdm2core.step(theta, state, config, grad=grad, multiplier=k)
        opt.step(grad, multiplier=k)
    assert_same(dict(enumerate(opt.iterate)), dict(enumerate(theta)), 1e-8)


def test_a_schedule_records_nothing_anew(monkeypatch):
    recorded, record = [], Recorder._record
    monkeypatch.setattr(Recorder, "_record", lambda *args: recorded.append(1) or record(*args))
    opt = ASDM2(np.zeros(3), asdm2core.Config(normalizer="diagonal"))
    for t in range(50):
        opt.step(lambda x: x - 1, multiplier=0.99**t)
    assert len(recorded) < 10


@each_config
def test_200_small_arrays_take_no_more_operations_than_two(config, monkeypatch):
    def operations(count):
        counts, write = [], _source.Writer.function
        with monkeypatch.context() as patch:
            patch.setattr(
                _source.Writer, "function", lambda *a: counts.append(len(a[1])) or write(*a)
            )
            g = list(np.ones((count, 400 // count), "float32"))
            ASDM2(g, config).step(lambda x: g)
        return sum(counts)

    assert 0 < operations(200) <= operations(2)


@pytest.mark.parametrize("chunk", [7, 300, 10_000])
@pytest.mark.parametrize("sizes", [(3, 0, 1, 1, 9, 0), (0, 900, 250), (0, 0)])
def test_sums_and_factors_by_tensor_cross_the_chunks(sizes, chunk, monkeypatch):
    monkeypatch.setattr(_source, "CHUNK", chunk)
    leaf, factors = np.arange(1.0, 1 + sum(sizes)), np.arange(2.0, 2 + len(sizes))
    parts = np.split(leaf, np.cumsum(sizes)[:-1])
    expected = [k * part.sum() for k, part in zip(factors, parts, strict=True)]

    def scaled_sums(backend, leaf, factors):
        return backend.by_tensor([backend.scaled((leaf,), factors)])[0]

    plain = asdm2core.Backend(xp=np, layout=(tuple((n,) for n in sizes),))
    hooked = replace(plain, xp=xp, sum_each=sum_each, repeat=repeat)
    np.testing.assert_array_equal(scaled_sums(plain, leaf, factors), expected)
    np.testing.assert_array_equal(replayed(scaled_sums, hooked, leaf, factors), expected)


def test_no_temporary_is_stored_whole_not_even_in_recording():
    def function(x, y):
        x[...] = x - (y * y + x) / xp.sqrt(xp.sum(y**2))
        return ()

    x, y = np.ones((2, 2**20), "float32")
    recorder = Recorder()
    tracemalloc.start()
    try:
        recorder.replay(function, x, y)(x, y)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 4
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(x, 1 - 2 / 2**10)


def test_a_branch_on_a_value_is_not_recorded_as_if_it_always_went_that_way():
    with pytest.raises(TypeError, match="must not branch"):
        replayed(lambda x: x if x > 0 else -x, np.float32(1))
