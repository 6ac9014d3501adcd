"""Fine-tune distilgpt2 on a text through Trainer: ASDM2 beside AdamW at 5e-5 and Prodigy.

    pip install ".[transformers]" prodigyopt
    python examples/finetune_gpt2.py [--text FILE] [--model DIR] [--device cuda]

All three get Trainer's defaults (a linear decay, clipping at 1) and the same batches. The last
twentieth of the text is held out. Each runs in a process of its own, so that peak memory is its
own too: allocated GPU memory, or else the process's resident size.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

from asdm2.transformers import ASDM2Trainer

NAMES = {"asdm2": "ASDM2", "adamw": "AdamW at 5e-5", "prodigy": "Prodigy"}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--text", type=Path, help="by default Python's own language reference")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="by default a GPU, if any")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128, help="tokens in a row")
    parser.add_argument("--held-out", type=int, default=128, help="the most rows to evaluate")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--optimizers", nargs="+", choices=NAMES, default=list(NAMES))
    parser.add_argument("--result", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU. Use --device cpu.")
    return options


def datasets(options: argparse.Namespace) -> tuple[list[dict], list[dict]]:
    text = options.text.read_text("utf-8") if options.text else "\n".join(topics.values())
    tokens = torch.tensor(
        AutoTokenizer.from_pretrained(options.model)(text, verbose=False).input_ids
    )
    rows = [{"input_ids": x, "labels": x} for x in tokens.split(options.length)[:-1]]
    if len(rows) < 20:
        sys.exit(f"The text has {len(tokens)} tokens, and needs over {20 * options.length}.")
    cut = len(rows) - len(rows) // 20
    return rows[:cut], rows[cut:][: options.held_out]


def fine_tune(name: str, options: argparse.Namespace, folder: str) -> dict[str, float]:
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    args = TrainingArguments(
        folder,
        max_steps=options.steps,
        per_device_train_batch_size=options.batch,
        per_device_eval_batch_size=options.batch,
        use_cpu=options.device == "cpu",
        bf16=options.bf16,
        logging_steps=max(1, options.steps // 10),
        save_strategy="no",
        report_to="none",
        dataloader_pin_memory=False,
    )
    data = dict(zip(("train_dataset", "eval_dataset"), datasets(options), strict=True))
    if name == "asdm2":
        trainer = ASDM2Trainer(model, args, **data)
    elif name == "adamw":
        trainer = Trainer(model, args, **data)
    else:
        from prodigyopt import Prodigy

        trainer = Trainer(model, args, optimizer_cls_and_kwargs=(Prodigy, {"lr": 1.0}), **data)

    before, start = trainer.evaluate()["eval_loss"], time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - start
    return {
        "before": before,
        "loss": trainer.evaluate()["eval_loss"],
        "seconds": seconds,
        "compiling": trainer.asdm2.compile_seconds if name == "asdm2" else 0.0,
        "memory": peak_memory(args.device) / 2**30,
    }


def peak_memory(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return float("nan")
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def main() -> None:
    options, results = parse(), {}
    with tempfile.TemporaryDirectory() as folder:
        if options.result:
            options.result.write_text(json.dumps(fine_tune(options.optimizers[0], options, folder)))
            return
        for name in options.optimizers:
            path = Path(folder, f"{name}.json")
            own = ["--optimizers", name, "--result", str(path)]
            subprocess.run([sys.executable, *sys.argv, *own], check=True)
            results[NAMES[name]] = json.loads(path.read_text())
    print("| Optimizer | Held-out loss | Seconds | of which compiling | Peak memory, GiB |")
    print("| --- | --- | --- | --- | --- |")
    print(f"| before training | {next(iter(results.values()))['before']:.3f} | | | |")
    row = "| {} | {loss:.3f} | {seconds:.0f} | {compiling:.0f} | {memory:.2f} |"
    for name, result in results.items():
        print(row.format(name, **result))


if __name__ == "__main__":
    main()
