import copy
import string

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
    Trainer,
    TrainingArguments,
)
from trl import SFTConfig, SFTTrainer

from asdm2.torch import ASDM2
from asdm2.transformers import ASDM2Trainer
from asdm2core import Config
from tests.torch.plain import assert_close, both_tuners, mlp, squared_error, weights
from tests.torch.processes import WORLD, run_all

from .common import CLIP, MICRO, ROWS, STEPS, plain_run, rows, run_example


class Regression(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, labels):
        return {"loss": squared_error(self.model, x, labels)}


def arguments(folder, **options):
    defaults = {
        "use_cpu": True,
        "per_device_train_batch_size": ROWS,
        "gradient_accumulation_steps": MICRO,
        "max_grad_norm": CLIP,
        "num_train_epochs": 1,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        "dataloader_pin_memory": False,
    }
    return TrainingArguments(str(folder), **defaults | options)


class InOrder(ASDM2Trainer):
    def _get_train_sampler(self, *args):
        return torch.utils.data.SequentialSampler(self.train_dataset)


def test_the_default_runs_in_the_stock_trainer(tmp_path):
    class Stock(Trainer):
        _get_train_sampler = InOrder._get_train_sampler

    ends = []
    for kind in (InOrder, Stock):
        torch.manual_seed(0)
        model = gpt2(resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
        start, optimizers = weights(model), (ASDM2(model), None)
        kind(model, arguments(tmp_path), train_dataset=texts(96), optimizers=optimizers).train()
        ends.append(model)
    assert_close(*ends, start)


def test_trl_trains_a_peft_adapter_as_well_as_adamw_does_and_resumes(tmp_path):
    rows = Dataset.from_dict({"input_ids": [[(i + j) % 8 for j in range(16)] for i in range(160)]})
    settings = arguments(
        tmp_path, save_strategy="steps", save_steps=30, gradient_accumulation_steps=1
    )
    names = [
        "use_cpu",
        "save_strategy",
        "save_steps",
        "report_to",
        "disable_tqdm",
        "dataloader_pin_memory",
    ]
    options = {name: getattr(settings, name) for name in names}
    args = SFTConfig(
        str(tmp_path),
        per_device_train_batch_size=ROWS,
        num_train_epochs=1,
        bf16=False,
        logging_steps=10,
        **options,
    )

    def fit(kind, resume=None):
        torch.manual_seed(0)
        trainer = SFTTrainer(
            gpt2(),
            args,
            train_dataset=rows,
            processing_class=letter_tokenizer(),
            peft_config=LoraConfig(target_modules="all-linear", fan_in_fan_out=True),
            optimizer_cls_and_kwargs=(kind, {"lr": 1e-3}),
        )
        trainer.train(resume)
        return trainer.state.log_history[-2]["loss"], weights(trainer.model)

    theirs, ours = fit(torch.optim.AdamW), fit(ASDM2)
    assert ours[0] < theirs[0]
    assert torch.equal(fit(ASDM2, str(tmp_path / "checkpoint-30"))[1], ours[1])


def letter_tokenizer():
    words = Tokenizer(models.WordLevel({x: i for i, x in enumerate(string.ascii_lowercase)}, "a"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words, eos_token="z", pad_token="y")


def gpt2(**options):
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 16, "vocab_size": 32}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, **options))


def texts(count):
    tokens = torch.randint(32, (count, 16), generator=torch.Generator().manual_seed(0))
    # Rows with unequal numbers of labels show whether micro-batches are weighted rightly.
    kept = torch.arange(16) < 4 + torch.arange(count)[:, None] % 12
    return [
        {"input_ids": x, "labels": y} for x, y in zip(tokens, tokens.where(kept, -100), strict=True)
    ]


@both_tuners
def test_accumulation_clipping_decay_schedule_and_logs_equal_the_plain_run(config, tmp_path):
    model = mlp()
    start = weights(model)
    expected, losses, rates = plain_run(
        model, config, multiplier=lambda count: 1 - count / STEPS, weight_decay=[0.1, 0.0] * 3
    )
    data = [{"x": x, "labels": y} for x, y in rows()]
    args = arguments(tmp_path, weight_decay=0.1)
    trainer = InOrder(Regression(model), args, train_dataset=data, asdm2_config=config)
    trainer.train()
    assert_close(model, expected, start)
    logs = trainer.state.log_history[:-1]
    assert [log["loss"] for log in logs] == pytest.approx(losses, rel=1e-4)
    assert [log["learning_rate"] for log in logs] == pytest.approx(rates)
    assert all(log["grad_norm"] > CLIP for log in logs)


def test_micro_batches_of_a_language_model_equal_the_whole_batch(tmp_path):
    model = gpt2(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0).double()
    start, other = weights(model), copy.deepcopy(model)
    InOrder(model, arguments(tmp_path), train_dataset=texts(6 * MICRO * ROWS)).train()
    whole = arguments(
        tmp_path, per_device_train_batch_size=MICRO * ROWS, gradient_accumulation_steps=1
    )
    InOrder(other, whole, train_dataset=texts(6 * MICRO * ROWS)).train()
    assert_close(model, other, start, 1e-3)  # the library takes the loss in float32


@pytest.mark.parametrize("bf16", [False, True])
def test_resuming_in_mid_epoch_with_dropout_and_checkpointing_changes_no_bit(bf16, tmp_path):
    args = arguments(
        tmp_path,
        num_train_epochs=2,
        save_strategy="steps",
        save_steps=3,
        warmup_steps=2,
        label_smoothing_factor=0.1,
        bf16=bf16,
    )
    whole, resumed, data = gpt2(), gpt2(), texts(13 * ROWS)
    for model in (whole, resumed):
        model.activation_checkpointing_enable()
    ASDM2Trainer(whole, args, train_dataset=data).train()
    ASDM2Trainer(resumed, args, train_dataset=data).train(str(tmp_path / "checkpoint-3"))
    assert torch.equal(weights(resumed), weights(whole))


def on_each_process(rank, folder):
    model = mlp()
    start = weights(model)
    expected, _, _ = plain_run(model, Config())
    args = arguments(
        folder, per_device_train_batch_size=ROWS // WORLD, lr_scheduler_type="constant"
    )
    data = [{"x": x, "labels": y} for x, y in rows()]
    InOrder(Regression(model), args, train_dataset=data).train()
    assert_close(model, expected, start)


@pytest.mark.slow
def test_two_processes_equal_the_plain_run(tmp_path):
    assert run_all({"ddp": on_each_process}, tmp_path) == {"ddp": ""}


def test_an_optimizer_of_ones_own(tmp_path):
    model = gpt2()
    optimizer = ASDM2(model.transformer.h)
    still, moving = weights(model.transformer.wpe), weights(model.transformer.h)
    args = arguments(tmp_path)
    ASDM2Trainer(model, args, train_dataset=texts(24), optimizers=(optimizer, None)).train()
    assert torch.equal(weights(model.transformer.wpe), still)
    assert not torch.equal(weights(model.transformer.h), moving)


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"learning_rate": 1e-3}, {}, "learning_rate"),
        ({"adam_beta2": 0.95}, {}, "adam_beta2"),
        ({"optim": "adafactor"}, {}, "optim"),
        ({}, {"asdm2_config": Config(weight_decay=0.1)}, "TrainingArguments"),
        ({}, {"optimizer_cls_and_kwargs": (torch.optim.SGD, {})}, "two optimizers"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(settings, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        ASDM2Trainer(gpt2(), arguments(tmp_path, **settings), **options)


@pytest.mark.slow
def test_the_example(monkeypatch, capsys, tmp_path):
    letters = string.ascii_lowercase
    letter_tokenizer().save_pretrained(tmp_path)
    gpt2().save_pretrained(tmp_path)
    (tmp_path / "text.txt").write_text(" ".join(letters * 100))
    options = {"model": tmp_path, "text": tmp_path / "text.txt", "length": 16, "steps": 80}
    flags = [f"--{name}={value}" for name, value in options.items()]
    run_example("finetune_gpt2.py", monkeypatch, *flags, "--device=cpu", "--optimizers=asdm2")
    *_, before, after = capsys.readouterr().out.splitlines()
    assert float(after.split("|")[2]) < 0.9 * float(before.split("|")[2])
