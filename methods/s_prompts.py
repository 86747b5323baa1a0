"""S-Prompts: an image prompt and a text prompt a task, at the first layer."""

import torch
from torch import Tensor, nn

from benchmark.method import OVERWRITING, Expert, Method, Setup
from benchmark.settings import Modality


class FirstLayerPrompts(Expert):
    """Two independent prompts, each (1 layer, slots, width)."""

    thread_safe = True

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.image = nn.Parameter(0.02 * torch.randn(1, setup.slots, setup.widths["image"]))
        self.text = nn.Parameter(0.02 * torch.randn(1, setup.slots, setup.widths["text"]))

    def prompts(self) -> dict[Modality, Tensor]:
        return {"image": self.image, "text": self.text}


class SPrompts(Method):
    label = "S-Prompts"
    ignores = (*OVERWRITING, "prompts.depth", "prompts.deep", "dataset.related")

    def new_expert(self) -> Expert:
        return FirstLayerPrompts(self.setup)
