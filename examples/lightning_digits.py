"""Scikit-learn's digits with Lightning, gradient accumulation and clipping.

pip install ".[lightning]" scikit-learn
"""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from asdm2.lightning import ASDM2Callback
from asdm2.torch import ASDM2


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        x, y = batch
        return nn.functional.cross_entropy(self.layers(x), y)

    def validation_step(self, batch: list[torch.Tensor], batch_idx: int) -> None:
        x, y = batch
        self.log("accuracy", (self.layers(x).argmax(1) == y).float().mean(), prog_bar=True)

    def configure_optimizers(self) -> ASDM2:
        return ASDM2(self)


torch.manual_seed(0)
images, labels = map(torch.tensor, load_digits(return_X_y=True))
images = images.float() / 16
trainer = lightning.Trainer(
    callbacks=[ASDM2Callback()],
    max_epochs=8,
    accumulate_grad_batches=2,
    gradient_clip_val=1.0,
    devices=1,
    logger=False,
    enable_checkpointing=False,
)
trainer.fit(
    Classifier(),
    DataLoader(TensorDataset(images[:1500], labels[:1500]), batch_size=25, shuffle=True),
    DataLoader(TensorDataset(images[1500:], labels[1500:]), batch_size=100),
)
rate, accuracy = (trainer.callback_metrics[name] for name in ("rate", "accuracy"))
print(f"rate {rate:.1e}  held-out accuracy {accuracy:.3f}")
