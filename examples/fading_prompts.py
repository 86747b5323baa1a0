"""One prompt a task, repeated in every layer at a learned strength."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from benchmark.method import Expert, Method, Setup, Unprompted
from benchmark.settings import Modality, Weight


class RepeatedPrompts(Expert):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.image = nn.Parameter(0.02 * torch.randn(setup.slots, setup.widths["image"]))
        self.text = nn.Parameter(0.02 * torch.randn(setup.slots, setup.widths["text"]))
        self.strength = nn.Parameter(torch.linspace(1, 0.1, setup.depth).view(-1, 1, 1))

    def prompts(self) -> dict[Modality, Tensor]:
        return {"image": self.strength * self.image, "text": self.strength * self.text}


class FadingPrompts(Method):
    label = "Fading prompts"

    @dataclass(frozen=True)
    class Options(Method.Options):
        sparsity: Weight = 0.01

    def new_expert(self) -> Expert:
        return RepeatedPrompts(self.setup)

    def extra_losses(self, task: str, features: Unprompted) -> dict[str, Tensor]:
        strength = self.experts[task].strength
        return {"sparsity": self.options.sparsity * strength.abs().mean()}
