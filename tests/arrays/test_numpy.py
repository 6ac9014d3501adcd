"""The contract on NumPy, and the parts that are the same on every library."""

import copy
import math
import pickle

import numpy as np
import pytest

from asdm2 import Config
from asdm2.numpy import ASDM2
from tests.support import Bowl, assert_same, each_config

from .contract import SHAPES, Contract, entries, train


class TestNumPy(Contract):
    ASDM2 = ASDM2
    convert = staticmethod(np.asarray)


@pytest.fixture
def opt():
    return train(ASDM2(Bowl(SHAPES).start), Bowl(SHAPES), 5)


@each_config
def test_the_size_of_buckets_changes_nothing(config, monkeypatch):
    problem = Bowl(SHAPES)
    together = train(ASDM2(problem.start, config), problem, 10)
    monkeypatch.setattr(ASDM2, "_bucket_size", 5)
    apart = train(ASDM2(problem.start, config), problem, 10)
    assert len(together._theta) < len(apart._theta)
    assert_same(dict(enumerate(apart.params)), dict(enumerate(together.params)), 1e-9)


@each_config
def test_mixed_dtypes_resume_exactly(config, tmp_path):
    theta = [np.zeros((2, 3), dtype) for dtype in ("float64", "float16", "float32", "float16")]
    opt, resumed = ASDM2(theta, config), ASDM2(theta)
    for _ in range(5):
        opt.step(lambda theta: [x - i for i, x in enumerate(theta)])
    opt.save(tmp_path / "run.npz")
    resumed.load(tmp_path / "run.npz")
    assert [x.dtype for x in resumed.params] == [x.dtype for x in theta]
    assert_same(entries(resumed), entries(opt))


@each_config
def test_a_checkpoint_finds_arrays_by_name(config):
    theta = {"a": np.zeros((3, 3)), "b": np.ones((3, 3)), "c": np.ones(2)}
    opt, reordered = ASDM2(theta, config), ASDM2(dict(reversed(theta.items())))

    def grad(p):
        return {"a": p["a"] - np.tri(3), "b": 3 * p["b"] + np.eye(3), "c": p["c"]}

    for _ in range(8):
        opt.step(grad)
    reordered.load_state_dict(opt.state_dict())
    opt.step(grad), reordered.step(grad)
    assert_same(reordered.params, opt.params, 1e-12)


def test_a_frozen_run_resumes_frozen(opt):
    opt.freeze()
    resumed = ASDM2(Bowl(SHAPES).start)
    resumed.load_state_dict(opt.state_dict())
    info = train(resumed, Bowl(SHAPES), 1).info
    assert (info.measured, info.step_size) == (False, train(opt, Bowl(SHAPES), 1).info.step_size)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_it_can_be_copied(opt, clone):
    twin = clone(opt)
    assert_same(entries(train(twin, Bowl(SHAPES), 2)), entries(train(opt, Bowl(SHAPES), 2)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda s: s.pop("theta"), "no 'theta'"),
        (lambda s: s.update(format=5), "Upgrade"),
        (lambda s: s["theta"].pop("theta[1]"), r"theta\[1\] is in only one"),
        (lambda s: s["theta"].update({"theta[0]": np.ones((3, 4))}), r"shape \(3, 4\)"),
        (lambda s: s["theta"]["theta[0]"].fill(math.nan), "not finite"),
        (lambda s: s["state"].pop("phi.4"), "no 'phi.4'"),
    ],
)
def test_a_misfit_checkpoint_changes_nothing(opt, damage, message):
    saved, before = ASDM2(Bowl(SHAPES).start, Config.paper("n")).state_dict(), entries(opt)
    damage(saved)
    with pytest.raises(ValueError, match=message):
        opt.load_state_dict(saved)
    assert opt.config == Config()
    assert_same(entries(opt), before)


def test_a_damaged_or_foreign_file_is_named(opt, tmp_path):
    path = tmp_path / "run.npz"
    opt.save(path)
    whole = path.read_bytes()
    at = whole.index(opt.iterate[0].tobytes())
    np.savez(path, w=np.ones(3))
    flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    for content in b"", b"text", whole[: len(whole) // 2], flipped, path.read_bytes():
        path.write_bytes(content)
        with pytest.raises(ValueError, match="run.npz is damaged or is not an ASDM2 checkpoint"):
            opt.load(path)


def test_a_failed_save_keeps_the_old_file(opt, tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"PK")
        raise OSError("No space left on device")

    opt.save(tmp_path / "run.npz")
    old = (tmp_path / "run.npz").read_bytes()
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="No space"):
        opt.save(tmp_path / "run.npz")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old]


def test_fit_shows_progress_and_follows_a_schedule(capsys):
    opt, twin = ASDM2(np.zeros(2)), ASDM2(np.zeros(2))
    history = opt.fit(lambda x, y: (0.25, x - y), range(1, 7), schedule=lambda t: 1 / (1 + t))
    for t in range(6):
        twin.step(lambda x, t=t: x - (t + 1), multiplier=1 / (1 + t))
    assert_same(entries(opt), entries(twin))
    assert history.losses == [0.25] * 6
    shown = capsys.readouterr().err
    assert "6/6" in shown
    assert "loss=0.25" in shown


def test_mistaken_calls():
    opt = ASDM2([np.ones(2), np.ones(2)])
    with pytest.raises(TypeError, match="grad must be a function"):
        opt.step([np.ones(2), np.ones(2)])
    with pytest.raises(TypeError, match=r"must return the pair \(loss, gradient\)"):
        opt.fit(lambda x, batch: tuple(x), [0], progress=False)
    with pytest.raises(ValueError, match="multiplier must be"):
        opt.step(lambda x: x, multiplier=-1)
    with pytest.raises(ValueError, match="weight_decay gave 1 items"):
        ASDM2([np.ones(2), np.ones(2)], weight_decay=[0.1])
    with pytest.raises(TypeError, match="no learning rate"):
        ASDM2(np.ones(2), 1e-3)


def test_a_gradient_that_writes_to_its_argument_is_refused():
    def in_place(w):
        w -= 1
        return w

    opt = ASDM2(np.zeros(3))
    with pytest.raises(ValueError, match="grad changed its argument"):
        opt.step(in_place)
    assert not opt.iterate.any()


def test_a_projection_through_iterate_holds_for_the_average_too():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(64, 6)).cumsum(1)
    y = x @ rng.normal(size=(6, 4))
    opt, best = ASDM2(np.zeros((6, 4))), np.zeros((6, 4))
    for _ in range(3000):
        best = np.maximum(best - x.T @ (x @ best - y) / np.sum(x * x), 0)
    for _ in range(500):
        opt.step(lambda w: x.T @ (x @ w - y))
        opt.iterate = np.maximum(opt.iterate, 0)
    assert opt.params.min() >= 0
    assert np.sum((x @ opt.iterate - y) ** 2) < 1.01 * np.sum((x @ best - y) ** 2)


def test_complex_parameters_train_beside_real_ones():
    opt = ASDM2([np.zeros(3, complex), np.zeros(2)])
    for _ in range(300):
        opt.step(lambda p: [p[0] - (1 - 2j), p[1] - 1])
    np.testing.assert_allclose(np.concatenate(opt.params), [1 - 2j] * 3 + [1] * 2, atol=0.01)


def test_a_point_that_grad_keeps_is_not_overwritten():
    opt, seen = ASDM2(np.ones(3)), []
    for _ in range(6):
        opt.step(lambda w: seen.append((w, w.copy())) or w)
    assert all(np.array_equal(*pair) for pair in seen)


def test_a_large_free_matrix_is_not_taken_for_a_constrained_one():
    rng = np.random.default_rng(0)
    opt = ASDM2(rng.normal(size=(512, 384)).astype("float32"))
    for _ in range(20):
        opt.step(lambda w: w + rng.standard_normal(w.shape, "float32"))
    assert not opt.state_dict()["state"]["average.table"][:, 1].any()
