"""The race's tasks, peers and command, on a few steps of made-up data."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

from asdm2core import Config
from benchmarks.harness import datasets
from benchmarks.harness.datasets import Rows
from benchmarks.race import measure, peers, tiers
from benchmarks.race.__main__ import main
from benchmarks.race.real import rows
from benchmarks.race.real.tasks import SCALED_UP, TASKS
from benchmarks.race.small import tasks as small
from benchmarks.race.task import split

FRESH = {name: task for name, task in TASKS.items() if not task.pretrained}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    text = np.frombuffer(b"to be, or not to be: that is the question\n" * 9000, np.uint8)
    (folder / "shakespeare.txt").write_bytes(text[:20_000].tobytes())
    np.savez(folder / "stdlib.npz", x=text, y=np.zeros_like(text))
    shapes = {
        "fashion": (64, 28, 28),
        "mnist": (64, 28, 28),
        "wine": (1100, 11),
        "letter": (64, 16),
    }
    for name, shape in shapes.items():
        x = random.integers(256, size=shape, dtype=np.uint8)
        np.savez(folder / f"{name}.npz", x=x, y=x.reshape(len(x), -1)[:, 0] // 26)
    yield folder
    torch.set_flush_denormal(False)


def brief(task, data, **changes):
    task = replace(task, steps=40, batch=4, probe=4, held_out=4, **changes)
    return task, datasets.locate(task.dataset, data)


def trains(task, path, entrant):
    run, batches = measure.start(task, path, entrant, 0, "cpu")
    before = run.evaluate()["held_out"]
    run.advance(batches.draw(3))
    after = run.evaluate()["held_out"]
    assert math.isfinite(after) and after != before
    return run


@pytest.mark.parametrize("name", FRESH)
def test_each_fresh_task_has_a_real_size_and_trains(name, data):
    run = trains(*brief(TASKS[name], data), peers.Peer(peers.ADAMW, 1e-3))
    assert 0.3e6 <= run.parameters <= 25e6


@pytest.mark.parametrize("name", small.HARD)
def test_each_hard_task_trains(name, data):
    trains(*brief(small.TASKS[name], data), peers.Peer(peers.ADAMW, 1e-3))


@pytest.mark.parametrize(("name", "adapters"), [("encoder", None), ("lora", 8 * 16 * 16)])
def test_a_fine_tune_starts_from_the_saved_weights(name, adapters, data, tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 256}
    if name == "lora":
        saved = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    else:
        saved = transformers.BertModel(transformers.BertConfig(intermediate_size=16, **sizes))
    saved.save_pretrained(tmp_path)

    def tokens(raw):
        x, y = (part.astype(np.int64) for part in rows.byte_windows(raw, 8))
        return Rows(x, y if name == "lora" else y[:, 0] % rows.PACKAGES)

    task, path = brief(TASKS[name], data, pretrained=str(tmp_path), prepare=tokens)
    table = saved.get_input_embeddings().weight
    assert any(torch.equal(table, param) for param in task.model()(task, path).parameters())
    run = trains(task, path, peers.Peer(peers.MUON, 1e-3))
    assert adapters in (None, run.parameters)


def test_muon_iterates_in_bfloat16_only_on_a_cpu_that_has_it(data, monkeypatch):
    addmm, products, losses = torch.addmm, {}, {}
    for native in True, False:
        seen = products[native] = set()

        def spy(x, *args, seen=seen, **options):
            seen.add(x.dtype)
            return addmm(x, *args, **options)

        monkeypatch.setattr(torch, "addmm", spy)
        monkeypatch.setattr(torch.cpu, "get_capabilities", {"amx_bf16": native}.copy)
        run = trains(
            *brief(TASKS["nanogpt"], data, shape=(256, 64, 1, 2, 16)), peers.Peer(peers.MUON, 0.01)
        )
        losses[native] = run.evaluate()["held_out"]
    assert products == {True: {torch.bfloat16}, False: {torch.float32}}
    assert losses[True] == pytest.approx(losses[False], rel=1e-3)


@pytest.mark.parametrize("name", ["regression", "tiny-batch"])
def test_every_peer_is_timed_beside_our_run_and_leaves_its_curve_alone(name, data):
    task, path = brief(small.TASKS[name], data)
    timed = measure.curve(task, path, Config(), 0, "cpu", timed=True)
    names = {*peers.swept(task), *(peer.name for peer in peers.untuned(task))}
    assert set(timed["times"]["peers"]) == names
    assert len(timed["times"]["seconds"]) == len(timed["steps"])
    if task.framework == "torch":  # Its runs share one random generator.
        assert timed["held_out"] == measure.curve(task, path, Config(), 0, "cpu")["held_out"]


def test_a_gpu_gets_a_gpt_of_124_million_and_curves_of_its_own():
    task = tiers.tasks("real", "gpu")["nanogpt"]
    with torch.device("meta"):
        assert sum(param.numel() for param in task.model()(task, None).parameters()) // 1e6 == 124
    assert all(SCALED_UP[name].edition("") != task.edition("") for name, task in TASKS.items())


def test_the_held_out_text_is_never_trained_on(tmp_path):
    (tmp_path / "shakespeare.txt").write_text("a" * 9000 + "b" * 1001)
    train, _, held_out = split(TASKS["nanogpt"], tmp_path / "shakespeare.txt")
    assert (train.x.max(), train.y.max(), held_out.x.min()) == (0, 0, 1)


def test_the_decoder_sees_its_text_less_than_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    task = TASKS["decoder"]
    train = split(task, datasets.locate(task.dataset, None)).train
    assert 2 * task.steps * task.batch < len(train.x)


def test_the_command_runs_a_tier_and_a_second_call_adds_nothing(
    data, tmp_path, capsys, own_environment
):
    arguments = ["--data", str(data), "--results", str(tmp_path), "--tasks", "regression"]
    arguments += ["--steps", "40", "--seeds", "1", "--publish"]
    assert main(arguments) == 0
    stored, tables = [file.read_text() for file in sorted(tmp_path.iterdir())], capsys.readouterr()
    assert "| the best tuned peer | **" in tables.out
    assert main(arguments) == 0
    assert [file.read_text() for file in sorted(tmp_path.iterdir())] == stored
    assert capsys.readouterr().out == tables.out


@pytest.mark.parametrize(
    ("words", "message"),
    [("lora", "lora is set aside"), ("all", "add --publish"), ("relu", "has no task 'relu'")],
)
def test_a_trial_cannot_run_the_tasks_set_aside(words, message, capsys):
    with pytest.raises(SystemExit):
        main(["--tier", "real", "--tasks", words])
    assert message in capsys.readouterr().err
