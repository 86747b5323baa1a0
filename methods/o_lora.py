"""O-LoRA: a new LoRA for each task, kept orthogonal to the earlier ones, which all stay active.

    output += alpha/rank · Σ over tasks of up · down · dropout(input)
    loss += weight · Σ |earlier down · new downᵀ|

It updates the query and value projections. After Wang et al., "Orthogonal Subspace Learning for
Language Model Continual Learning" (2023).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor, nn

from benchmark.method import Expert, Losses, Method, Site, Unprompted
from benchmark.settings import Positive, Small, Weight
from methods._stacked_updates import StackedUpdates, Stacking


class ScaledUpdates(StackedUpdates):
    def __init__(self, sites: list[Site], options: OLora.Options, previous: Expert | None) -> None:
        super().__init__(sites, options.rank, previous)
        self.scale = options.alpha / options.rank
        self.dropout = options.dropout
        for pairs in self.pairs.values():
            nn.init.kaiming_uniform_(pairs.down, a=math.sqrt(5))  # within ±1/√(input width)

    def adapt(self, projection: str, inputs: Tensor) -> Tensor:
        kept = F.dropout(inputs, self.dropout, self.training)
        return self.scale * super().adapt(projection, kept)


class OLora(Stacking):
    label = "O-LoRA"
    ignores = ("prompts", "dataset.related")
    defaults: ClassVar[Mapping[str, Any]] = {"train.optimizer": "adamw", "train.rate": 3e-4}
    search: ClassVar[Mapping[str, Sequence[Any]]] = {"options.weight": [0.05, 0.5, 5.0]}

    @dataclass(frozen=True)
    class Options(Method.Options):
        rank: Small = 8
        alpha: Positive = 32
        dropout: Annotated[float, Meta(ge=0, lt=1)] = 0.1
        weight: Weight = 0.5  # of the penalty

    def new_expert(self) -> Expert:
        return ScaledUpdates(self.setup.find_sites("query", "value"), self.options, self.latest())

    def extra_losses(self, task: str, features: Unprompted) -> Losses:
        expert = self.experts[task]
        assert isinstance(expert, StackedUpdates)
        if len(self.experts) == 1:
            return {}
        overlaps = [(p.earlier_down @ p.down.T).abs().sum() for p in expert.pairs.values()]
        return {"orthogonality": self.options.weight * torch.stack(overlaps).sum()}
