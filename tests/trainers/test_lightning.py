import copy
from collections import Counter
from contextlib import nullcontext
from functools import partial

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader
from torchmetrics import MeanSquaredError

from asdm2.lightning import ASDM2Callback
from asdm2.torch import ASDM2
from asdm2core import Config
from tests.torch.plain import (
    assert_close,
    assert_identical,
    both_tuners,
    mlp,
    squared_error,
    weights,
)
from tests.torch.processes import WORLD, run_all

from .common import CLIP, MICRO, ROWS, STEPS, plain_run, rows, run_example

pytestmark = pytest.mark.filterwarnings(
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning",
    "ignore:.*LeafSpec.*:FutureWarning",  # Lightning's own use of PyTorch
)


class Regression(lightning.LightningModule):
    def __init__(self, model, config=None):
        super().__init__()
        self.model, self.config, self.error = model, config, MeanSquaredError()
        self.outputs, self.batches, self.hooks, self.rates = [], 0, Counter(), []

    def training_step(self, batch, batch_idx):
        y = batch.pop()
        prediction = self.model(batch[0].to(self.model[0].weight.dtype))
        loss = (prediction - y).square().mean()
        self.error.update(prediction.detach(), y)
        self.outputs.append(float(loss.detach()))
        self.batches += 1
        self.log("loss", loss, on_step=False, on_epoch=True, batch_size=len(y))
        return {"loss": loss}

    def on_after_backward(self):
        self.hooks["backward"] += 1

    def on_before_optimizer_step(self, optimizer):
        self.hooks["step"] += 1

    def on_train_batch_end(self, *_):
        if "rate" in self.trainer.callback_metrics:
            self.rates.append(float(self.trainer.callback_metrics["rate"]))

    def configure_optimizers(self):
        return ASDM2(self, self.config)


def fit(module, data, size=ROWS, resume=None, **options):
    defaults = {
        "accelerator": "cpu",
        "max_epochs": 1,
        "accumulate_grad_batches": MICRO,
        "gradient_clip_val": CLIP,
        "callbacks": [ASDM2Callback()],
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = lightning.Trainer(**defaults | options)
    trainer.fit(module, DataLoader(data, size), ckpt_path=resume)
    return trainer


@both_tuners
def test_accumulation_and_clipping_equal_the_plain_run_and_all_counts_once(config):
    model = mlp()
    start, (expected, losses, rates) = weights(model), plain_run(model, config)
    module = Regression(model, config)
    trainer = fit(module, rows())
    assert_close(model, expected, start)
    assert module.rates[::MICRO] == pytest.approx(rates)
    assert module.batches == len(module.outputs) == module.error.update_count == STEPS * MICRO
    assert module.hooks == {"backward": STEPS * MICRO, "step": STEPS}
    mean = pytest.approx(sum(losses) / STEPS, rel=1e-5)
    assert float(trainer.callback_metrics["loss"]) == mean == float(module.error.compute())
    assert "training_step" not in vars(trainer.strategy)


def test_clipping_by_value():
    model = mlp()
    start = weights(model)
    expected, _, _ = plain_run(
        model, Config(), transform=lambda g: [x.clamp(-CLIP, CLIP) for x in g]
    )
    fit(Regression(model), rows(), gradient_clip_algorithm="value")
    assert_close(model, expected, start)


def test_resuming_with_dropout_batch_norm_and_a_ragged_epoch_changes_no_bit(tmp_path):
    class Seeded(Regression):
        def on_train_batch_start(self, batch, batch_idx):
            torch.manual_seed(100 * self.current_epoch + batch_idx)  # Lightning saves no generator

    def net():
        return mlp(nn.BatchNorm1d(8), nn.Dropout(0.2))

    whole, data = net(), rows(7)[:-ROWS]
    first, second = copy.deepcopy(whole), net()
    fit(Seeded(whole), data, max_epochs=3)
    saver = ModelCheckpoint(tmp_path)
    fit(Seeded(first), data, callbacks=[ASDM2Callback(), saver], enable_checkpointing=True)
    options = {"callbacks": [ASDM2Callback(), saver], "enable_checkpointing": True}
    with pytest.warns(UserWarning, match="is not empty"):
        fit(Seeded(second), data, max_epochs=3, resume=saver.best_model_path, **options)
    assert_identical(second.state_dict(), whole.state_dict())
    assert whole[2].num_batches_tracked == 3 * len(data) // ROWS


@both_tuners
@pytest.mark.filterwarnings("ignore:.*returned `None`")
def test_a_training_step_may_skip_batches(config):
    class Skipping(Regression):
        def training_step(self, batch, batch_idx):
            return None if batch_idx < MICRO else super().training_step(batch, batch_idx)

    model = mlp()
    start, (expected, _, _) = weights(model), plain_run(model, config, 4)
    fit(Skipping(model, config), rows(1) + rows(4))
    assert_close(model, expected, start)


def test_an_error_in_training_step_leaves_the_averaged_weights():
    class Failing(Regression):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx) if batch_idx < 5 * MICRO + 1 else 1 / 0

    model = mlp()
    start, (expected, _, _) = weights(model), plain_run(model, Config.paper("n"), 5)
    with pytest.raises(ZeroDivisionError):
        fit(Failing(model, Config.paper("n")), rows())
    assert_close(model, expected, start)


def test_bf16_stays_near_the_plain_run():
    module = Regression(mlp(dtype=torch.float32))
    _, expected, _ = plain_run(module.model, Config(), 8)
    fit(module, rows(8), precision="bf16-mixed")
    losses = torch.tensor(module.outputs).view(-1, MICRO).mean(1).tolist()
    assert losses == pytest.approx(expected, rel=0.03) and losses != pytest.approx(expected)


def test_a_preset_refuses_fp16():
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    with pytest.raises(ValueError, match="bf16, which needs no scaling"):
        fit(Regression(mlp(), Config.paper("n")), rows(1), plugins=plugin)


def test_the_default_needs_no_callback_to_accumulate_and_clip():
    module = Regression(mlp())
    start, (expected, _, _) = weights(module), plain_run(module.model, Config())
    fit(module, rows(), callbacks=[])
    assert_close(module, expected, start)


def test_the_default_needs_no_callback_for_fp16():
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=64.0))
    module = Regression(mlp(dtype=torch.float32))
    start, (expected, _, _) = weights(module), plain_run(module.model, Config(), steps=8)
    fit(module, rows(8), plugins=plugin, callbacks=[])
    assert_close(module, expected, start, 0.1)


def test_without_the_callback_a_preset_refuses_accumulation():
    module = Regression(mlp(), Config.paper("n"))
    before = weights(module)
    with pytest.raises(ValueError, match=r"asdm2\.lightning"):
        fit(module, rows(1), callbacks=[])
    assert torch.equal(weights(module), before)


class Sharded(Regression):
    def configure_model(self):
        fully_shard(self.model, mesh=self.device_mesh["data_parallel"])


def on_each_process(sharded, rank, folder):
    class Launched(LightningEnvironment):
        creates_processes_externally = True

    model = mlp()
    start, (expected, _, _) = weights(model), plain_run(model, Config(), transform=None)
    mine = [row for i, row in enumerate(rows()) if i % WORLD == rank]
    strategy = ModelParallelStrategy(WORLD, 1) if sharded else DDPStrategy()
    options = {"strategy": strategy, "devices": WORLD, "use_distributed_sampler": False}
    options |= {"plugins": Launched(), "gradient_clip_val": None, "callbacks": []}
    fit((Sharded if sharded else Regression)(model), mine, size=ROWS // WORLD, **options)
    assert_close(model, expected, start)


def test_two_processes_equal_the_plain_run(tmp_path):
    cases = {"ddp": partial(on_each_process, False), "fsdp": partial(on_each_process, True)}
    assert run_all(cases, tmp_path) == dict.fromkeys(cases, "")


def test_the_example(monkeypatch, capsys):
    run_example("lightning_digits.py", monkeypatch)
    assert float(capsys.readouterr().out.split()[-1]) > 0.85


def test_manual_optimization_with_a_closure():
    class Manual(Regression):
        def training_step(self, batch, batch_idx):
            self.optimizers().step(lambda: self.manual_backward(squared_error(self.model, *batch)))

    module = Manual(mlp())
    module.automatic_optimization = False
    start, (expected, _, rates) = weights(module), plain_run(module.model, Config(), transform=None)
    fit(module, rows(), size=MICRO * ROWS, accumulate_grad_batches=1, gradient_clip_val=None)
    assert_close(module, expected, start)
    assert module.rates == pytest.approx(rates)


@both_tuners
def test_without_the_callback_a_plain_run_is_right_and_a_preset_warns(config):
    class Tidy(Regression):
        def training_step(self, batch, batch_idx):
            return squared_error(self.model, *batch)

    module = Tidy(mlp(), config)
    start, (expected, _, _) = weights(module), plain_run(module.model, config, transform=None)
    options = {"accumulate_grad_batches": 1, "gradient_clip_val": None, "callbacks": []}
    with nullcontext() if config == Config() else pytest.warns(UserWarning, match="ASDM2Callback"):
        fit(module, rows(), size=MICRO * ROWS, **options)
    assert_close(module, expected, start)
