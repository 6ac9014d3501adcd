"""Scikit-learn's digits with accelerate, gradient accumulation and clipping.

pip install ".[accelerate]" scikit-learn
Run it with python, or on several devices with `accelerate launch`.
"""

import torch
from accelerate import Accelerator
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from asdm2.accelerate import backward, metrics
from asdm2.torch import ASDM2

torch.manual_seed(0)
images, labels = map(torch.tensor, load_digits(return_X_y=True))
images = images.float() / 16
loader = DataLoader(TensorDataset(images[:1500], labels[:1500]), batch_size=25, shuffle=True)
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

accelerator = Accelerator(gradient_accumulation_steps=2)
model, optimizer, loader = accelerator.prepare(model, ASDM2(model), loader)


def loss_on(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(model(x), y)


for epoch in range(8):
    for x, y in loader:
        with accelerator.accumulate(model):
            loss = backward(accelerator, optimizer, loss_on, x, y)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
    with torch.no_grad():
        guesses = model(images[1500:].to(accelerator.device)).argmax(1).cpu()
    accuracy, rate = (guesses == labels[1500:]).float().mean(), metrics(optimizer)["learning_rate"]
    accelerator.print(f"epoch {epoch}  rate {rate:.1e}  held-out accuracy {accuracy:.3f}")
