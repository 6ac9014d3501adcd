"""Fine-tunes of weights from the Hugging Face Hub, with the libraries that people use for them."""

from huggingface_hub import hf_hub_download
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForCausalLM
from transformers.utils import logging

from ..torch_model import Model
from . import resnets
from .rows import PACKAGES

logging.disable_progress_bar()


class _Encoder(nn.Module):
    """Mean pooling, as the model was trained with. Only its layers' matrices are hidden ones."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(name)
        self.encoder.pooler = None
        self.head = nn.Linear(self.encoder.config.hidden_size, PACKAGES)

    @property
    def body(self) -> nn.Module:
        return self.encoder.encoder

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        features = self.encoder(x).last_hidden_state.mean(1)
        return nn.functional.cross_entropy(self.head(features), y)


class _Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x, use_cache=False).logits


def encoder(name: str) -> nn.Module:
    """Return a text encoder with a new head, all of it trained."""
    return _Encoder(name)


def imagenet(name: str, stages: int, side: int) -> Model:
    """Return a ResNet-18 with a new head, all of it trained."""
    return resnets.pretrained(load_file(hf_hub_download(name, "model.safetensors")), stages, side)


def lora(name: str, rank: int) -> Model:
    """Return a frozen language model with adapters on its linear layers."""
    config = LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", fan_in_fan_out=True
    )
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(name), config)
    return Model([], [_Logits(model)], nn.Identity())
