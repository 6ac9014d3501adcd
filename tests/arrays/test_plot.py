import matplotlib.pyplot as plt
import numpy as np
import pytest

from asdm2 import Info
from asdm2.numpy import ASDM2
from asdm2.plot import plot_run

plt.switch_backend("agg")


@pytest.fixture
def history():
    targets = [np.nan if t == 6 else 1.0 for t in range(40)]
    yield ASDM2(np.zeros(())).fit(lambda x, y: ((x - y) ** 2, x - y), targets, progress=False)
    plt.close("all")


@pytest.mark.parametrize("stacked", [False, True])
def test_it_draws_what_the_run_did(history, stacked, tmp_path):
    fields = Info(*np.array(history.infos).T)
    infos, path = fields if stacked else history.infos, tmp_path / "run.png"
    figure = plot_run(history.losses, infos, others={"Adam": [3, 2]}, path=path)
    (ours, adam), (beta, measured, skipped), (lam,), (mu,) = (axes.lines for axes in figure.axes)
    for line, values in zip(
        (ours, adam, beta, lam, mu),
        (history.losses, [3, 2], fields.step_size, fields.momentum, fields.averaging),
        strict=True,
    ):
        np.testing.assert_array_equal(line.get_ydata(), values)
    assert list(skipped.get_xdata()) == [7]
    assert list(measured.get_xdata()) == list(np.flatnonzero(fields.measured) + 1)
    assert path.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("loss", "scale"), [(1.0, "log"), (0.0, "linear"), (-1.0, "linear")])
def test_no_loss_is_hidden_by_a_logarithm(history, loss, scale):
    assert plot_run([loss] * 40, history.infos).axes[0].get_yscale() == scale


def test_lengths_must_agree(history):
    with pytest.raises(ValueError, match="39 losses and 40 infos"):
        plot_run(history.losses[1:], history.infos)
    with pytest.raises(ValueError, match="at least one step"):
        plot_run([], [])
