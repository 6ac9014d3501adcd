"""Reading data from a folder, and the cache in front of the publishers."""

import numpy as np
import pytest

from benchmarks.harness import datasets, publishers
from benchmarks.harness.datasets import Rows
from benchmarks.paper import images
from benchmarks.race.small.tasks import TASKS
from benchmarks.race.task import split

ROWS = Rows(np.arange(6).reshape(3, 2), np.array([0, 1, 0]))


def test_a_folder_is_read(tmp_path):
    np.savez(tmp_path / "spam.npz", **ROWS._asdict())
    np.testing.assert_equal(datasets.load(datasets.locate("spam", tmp_path)), ROWS)


def test_a_missing_file_is_named_and_not_downloaded(tmp_path):
    with pytest.raises(FileNotFoundError, match="has no spam.npz"):
        datasets.locate("spam", tmp_path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({"x": ROWS.x}, "arrays x and y"), ({"x": ROWS.x, "y": ROWS.y[:2]}, "3 rows of x and 2 of y")],
)
def test_a_malformed_file_is_explained(tmp_path, arrays, message):
    np.savez(tmp_path / "spam.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        datasets.load(tmp_path / "spam.npz")


def test_a_download_is_checked_and_then_cached(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    replies = [ROWS.take(slice(2)), ROWS]
    monkeypatch.setitem(publishers._SOURCES, "spam", (lambda: replies.pop(0), (3, 2), "other"))
    with pytest.raises(ValueError, match=r"shape \(2, 2\), not \(3, 2\)"):
        datasets.locate("spam", None)
    path = datasets.locate("spam", None)
    assert datasets.locate("spam", None) == path  # A third fetch would find no reply.
    np.testing.assert_equal(datasets.load(path), ROWS)
    assert "copy of spam differs" in capsys.readouterr().out


def test_a_fingerprint_follows_the_values_and_not_how_they_are_stored(tmp_path):
    np.savez(tmp_path / "plain.npz", x=ROWS.x, y=ROWS.y)
    np.savez_compressed(tmp_path / "packed.npz", y=ROWS.y.astype("u1"), x=ROWS.x.astype("f"))
    np.savez(tmp_path / "reversed.npz", x=ROWS.x[::-1], y=ROWS.y)
    packed, plain, other = map(datasets.fingerprint, sorted(tmp_path.iterdir()))
    assert plain == packed != other


def test_cifar_is_cut_from_the_training_images_and_then_the_test_images(monkeypatch):
    planes = np.repeat(np.arange(3, dtype=np.uint8), 32 * 32)
    whole = Rows(np.broadcast_to(planes, (60_000, 3072)), np.arange(60_000))
    monkeypatch.setattr(publishers, "_openml", lambda number: whole)
    x, y = publishers._cifar10()
    assert list(y) == [*range(4000), *range(50_000, 51_000)]
    assert list(x[0, 0, 0]) == [0, 1, 2]


def test_a_theorem_is_labelled_by_its_fastest_proof(tmp_path, monkeypatch):
    lines = ["1,7,-100,0.5,0.2,-100,3", "2,7,-100,-100,-100,-100,-100", "3,7,0,9,9,9,9"]
    (tmp_path / "raw.csv").write_text("\n".join(lines))
    monkeypatch.setattr(publishers.pooch, "retrieve", lambda *_, **__: [tmp_path / "raw.csv"])
    np.testing.assert_equal(publishers._theo(), ([[1], [2], [3]], [2, 5, 0]))


def test_standardizing_keeps_a_constant_column_finite():
    scaled = datasets.standardize(np.array([[5, 0], [5, 200]], np.uint8))
    np.testing.assert_array_equal(scaled, [[0, -1], [0, 1]])
    assert scaled.dtype == np.float32


def test_a_split_probes_its_training_rows_and_holds_out_the_others(tmp_path):
    task, count = TASKS["sigmoid"], 13_000
    np.savez(tmp_path / "letter.npz", x=np.zeros((count, 16)), y=np.arange(count))
    train, probe, held_out = (set(rows.y) for rows in split(task, tmp_path / "letter.npz"))
    assert (len(probe), len(held_out)) == (task.probe, task.held_out)
    assert probe < train
    assert sorted([*train, *held_out]) == list(range(count))


def test_a_text_gives_each_character_the_next_as_its_target(tmp_path):
    (tmp_path / "shakespeare.txt").write_text("abcdefg" * 1000)
    x, y = split(TASKS["transformer"], datasets.locate(datasets.TEXT, tmp_path)).train
    np.testing.assert_array_equal(y, (x + 1) % 7)


def test_generated_images_differ_and_have_the_stated_scale():
    curves = images.curves(5)
    faces = images.faces(np.random.default_rng(0).integers(0, 256, (2, 64, 64)), 6)
    assert (curves.shape, faces.shape) == ((5, 784), (6, 625))
    assert (len(np.unique(curves, axis=0)), len(np.unique(faces, axis=0))) == (5, 6)
    np.testing.assert_allclose([curves.min(), curves.max()], [0, 1], atol=0.01)
    np.testing.assert_allclose([faces.mean(), faces.std()], [0, 1], atol=1e-4)
