"""LoRA: low-rank updates of both towers' attention projections, for each task."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.method import Expert, Method, Setup
from benchmark.settings import Small


class LowRankUpdates(Expert):
    """output += up · down · input, where `up` starts at zero."""

    def __init__(self, setup: Setup, rank: int) -> None:
        super().__init__()
        self.adapted = list(setup.projections)
        self.down, self.up = nn.ParameterDict(), nn.ParameterDict()
        for name, (inputs, outputs) in setup.projections.items():
            self.down[name] = (2 * torch.rand(rank, inputs) - 1) / inputs**0.5
            self.up[name] = torch.zeros(outputs, rank)

    def adapt(self, projection: str, inputs: Tensor) -> Tensor:
        return F.linear(F.linear(inputs, self.down[projection]), self.up[projection])


class Lora(Method):
    label = "LoRA"
    ignores = ("prompts", "dataset.related")

    @dataclass(frozen=True)
    class Options(Method.Options):
        rank: Small = 4

    def new_expert(self) -> Expert:
        return LowRankUpdates(self.setup, self.options.rank)
