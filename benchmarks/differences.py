"""How the size of a finite difference affects training with `Config.paper("n")` in PyTorch.

    python -m benchmarks.differences

It prints the training loss at θ̄ with exact products and with each size. The pretrained model is
downloaded from the Hugging Face Hub, and needs the transformers extra.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from pydoc_data.topics import topics

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

from asdm2.torch import ASDM2
from asdm2core import Config

SIZES = (None, 1e-1, 1e-2, 1e-3, 1e-4)  # None stands for exact products
Job = tuple[nn.Module, Tensor, Tensor]


def digits(*layers: nn.Module) -> Job:
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    return nn.Sequential(*layers), x.float() / 16, y


def mlp(activation: type[nn.Module]) -> Job:
    hidden = nn.Linear(64, 48), activation(), nn.Linear(48, 48), activation()
    return digits(*hidden, nn.Linear(48, 10))


def cnn() -> Job:
    return digits(
        nn.Unflatten(1, (1, 8, 8)),
        *(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(128, 10)),
    )


class Pooled(nn.Module):
    def forward(self, x: Tensor | tuple[Tensor]) -> Tensor:
        return (x[0] if isinstance(x, tuple) else x).mean(1)


def pretrained() -> Job:
    """MiniLM's last layer learns which chapter of Python's reference 12 tokens are from."""
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenize, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    chapters = ("assignment", "formatstrings", "string-methods", "try")
    tokens = [tokenize(topics[x], verbose=False).input_ids[1:577] for x in chapters]
    with torch.no_grad():
        x = model(torch.tensor(tokens).view(-1, 12), output_hidden_states=True).hidden_states[-2]
    head = nn.Linear(x.shape[-1], len(chapters))
    labels = torch.arange(len(chapters)).repeat_interleave(len(x) // len(chapters))
    return nn.Sequential(model.encoder.layer[-1], Pooled(), head), x, labels


# How to make each job, its steps, its batch size and its number of seeds.
JOBS: dict[str, tuple[Callable[[], Job], int, int, int]] = {
    "ReLU MLP": (partial(mlp, nn.ReLU), 300, 32, 3),
    "GELU MLP": (partial(mlp, nn.GELU), 300, 32, 3),
    "ReLU CNN with BatchNorm": (cnn, 200, 32, 3),
    "Pretrained MiniLM": (pretrained, 60, 8, 1),
}


def final_loss(name: str, size: float | None, seed: int) -> float:
    make, steps, batch, _ = JOBS[name]
    torch.manual_seed(seed)
    model, x, y = make()
    config = Config.paper("n", difference=size) if size else Config.paper("n")
    optimizer = ASDM2(model, config, exact_products=size is None, compile=False)

    def loss(rows: Tensor) -> Tensor:
        return nn.functional.cross_entropy(model(x[rows]), y[rows])

    for rows in torch.randint(len(y), (steps, batch)):
        optimizer.step(partial(loss, rows))
    if optimizer.exact_products != (size is None):
        raise RuntimeError(f"{name} has no exact products to compare with.")
    with torch.no_grad():
        return float(loss(torch.arange(len(y))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    names = parser.parse_args().jobs
    print("| Model |", " | ".join(f"{size:g}" if size else "exact" for size in SIZES), "|")
    print("| ---" * (len(SIZES) + 1), "|")
    for name in names:
        seeds = range(JOBS[name][-1])
        losses = (statistics.median(final_loss(name, x, seed) for seed in seeds) for x in SIZES)
        print(f"| {name} |", " | ".join(f"{loss:.3f}" for loss in losses), "|", flush=True)


if __name__ == "__main__":
    main()
