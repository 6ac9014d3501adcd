"""Sweeps, batches, checkpoints and tables."""

import math

import numpy as np
import pytest

from benchmarks.harness import sweep, tables
from benchmarks.harness.training import Batches, checkpoints


def finish_sweep(loss, guess=0.01):
    losses = {}
    while rates := sweep.missing_rates(losses, guess):
        assert sweep.best_rate(losses, guess) is None
        losses |= {rate: loss(rate) for rate in rates}
    return sweep.best_rate(losses, guess), sorted(losses)


@pytest.mark.parametrize(("optimum", "tried"), [(0.01, 5), (0.1, 6), (1e-4, 8)])
def test_a_sweep_widens_until_its_best_is_inside(optimum, tried):
    best, rates = finish_sweep(lambda rate: abs(math.log(rate / optimum)))
    assert (best, len(rates)) == (optimum, tried)
    assert rates[0] < best < rates[-1]


def test_a_sweep_in_which_all_diverge_tries_smaller_rates():
    best, _ = finish_sweep(lambda rate: math.inf if rate > 2e-4 else 1 / rate)
    assert best == 1e-4


def test_a_sweep_that_never_turns_is_an_error():
    with pytest.raises(ValueError, match="no best rate"):
        finish_sweep(lambda rate: 1 / rate)


def test_batches_are_epochs_and_do_not_depend_on_how_they_are_drawn():
    whole, parts = Batches(10, 4, seed=3).draw(10), Batches(10, 4, seed=3)
    np.testing.assert_array_equal(np.vstack([parts.draw(n) for n in (1, 0, 6, 3)]), whole)
    np.testing.assert_array_equal(np.sort(whole.reshape(4, 10)), np.tile(np.arange(10), (4, 1)))
    assert not np.array_equal(Batches(10, 4, seed=4).draw(10), whole)


@pytest.mark.parametrize("length", [500, 3000, 20_000])
def test_checkpoints_resolve_a_tenth_and_the_short_list_starts_the_long_one(length):
    short, long = checkpoints(length, length), checkpoints(length, 3 * length)
    assert long[: len(short)] == short
    assert (short[-1], long[-1]) == (length, 3 * length)
    assert short[0] <= length / 30
    assert max(np.diff(long) / long[:-1]) <= 0.1
    assert max(np.diff(short)) <= 0.04 * length


def test_filling_a_page_changes_only_the_marked_part():
    page = "before\n<!-- a -->\nold\n<!-- /a -->\nafter"
    filled = tables.fill(page, {"a": r"new \1"})
    assert filled == "before\n<!-- a -->\nnew \\1\n<!-- /a -->\nafter"
    with pytest.raises(ValueError, match="Add <!-- b -->"):
        tables.fill(page, {"b": ""})


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.5, "0.500"),
        (2, "2.00"),
        (99.99, "100"),
        (1234.5, "1,230"),
        (None, "-"),
        (math.inf, "diverged"),
    ],
)
def test_numbers(value, text):
    assert tables.number(value) == text
