"""MaPLe: a text prompt at each layer, and a linear map from it to the image prompt."""

import torch
from torch import Tensor, nn

from benchmark.method import Expert, Method, Setup
from benchmark.settings import Modality


class CoupledPrompts(Expert):
    """image[i] = text[i] · weight[i]ᵀ + bias[i], and all layers' maps start out equal."""

    overwrites = True
    thread_safe = True

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.text = nn.Parameter(0.02 * torch.randn(setup.depth, setup.slots, setup.widths["text"]))
        linear = nn.Linear(setup.widths["text"], setup.widths["image"])
        self.weight = nn.Parameter(linear.weight.detach().repeat(setup.depth, 1, 1))
        self.bias = nn.Parameter(linear.bias.detach().repeat(setup.depth, 1))

    def prompts(self) -> dict[Modality, Tensor]:
        image = self.text @ self.weight.mT + self.bias[:, None]
        return {"image": image, "text": self.text}


class Maple(Method):
    label = "MaPLe"
    ignores = ("dataset.related",)

    def new_expert(self) -> Expert:
        return CoupledPrompts(self.setup)
