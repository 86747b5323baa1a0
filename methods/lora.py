"""LoRA: low-rank updates of both towers' attention projections, for each task.

After Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models" (2021), with a scale of 1.
"""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.method import Expert, Method, Setup
from benchmark.settings import Small


class LowRankUpdates(Expert):
    """output += up · down · input, where `up` starts at zero."""

    thread_safe = True

    def __init__(self, setup: Setup, rank: int) -> None:
        super().__init__()
        self.adapted = list(setup.projections)
        self.down = nn.ParameterDict()
        self.up = nn.ParameterDict()
        for name, (inputs, outputs) in setup.projections.items():
            down = torch.empty(rank, inputs)
            nn.init.kaiming_uniform_(down, a=math.sqrt(5))  # as nn.Linear starts
            self.down[name] = down
            self.up[name] = torch.zeros(outputs, rank)

    def adapt(self, projection: str, inputs: Tensor) -> Tensor:
        reduced = F.linear(inputs, self.down[projection])
        return F.linear(reduced, self.up[projection])


def with_mlps(setup: Setup) -> Setup:
    """Both matrices of each MLP count as projections too."""
    sites = setup.find_sites("mlp_in", "mlp_out")
    widths = {site.name: (site.input_width, site.output_width) for site in sites}
    layers = {site.name: site.layer for site in sites}
    return replace(
        setup, projections={**setup.projections, **widths}, layer_of={**setup.layer_of, **layers}
    )


class Lora(Method):
    label = "LoRA"
    ignores = ("prompts", "dataset.related")

    @dataclass(frozen=True)
    class Options(Method.Options):
        rank: Small = 4  # of each update
        mlp: bool = False  # whether both matrices of each MLP are updated too

    def new_expert(self) -> Expert:
        setup = with_mlps(self.setup) if self.options.mlp else self.setup
        return LowRankUpdates(setup, self.options.rank)
