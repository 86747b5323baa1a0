"""MagMax: fine-tuning, after which each weight keeps its largest change over all tasks.

    m ← θ - θ₀ wherever |θ - θ₀| ≥ |m|,  and queries are served by θ₀ + scale · m

The next task goes on from θ, not from the merged weights. After Marczak et al., "MagMax:
Leveraging Model Merging for Seamless Continual Learning" (2024).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from benchmark.method import Expert, Method, TaskData
from benchmark.settings import Positive
from methods.finetune import AllWeights, Finetune


class MagMax(Method):
    """Between tasks the expert holds the merged weights, which give m, and `memory` holds θ."""

    per_task = False
    ignores = Finetune.ignores
    defaults = Finetune.defaults
    search: ClassVar[Mapping[str, Sequence[Any]]] = {"options.scale": [0.25, 0.5, 0.75]}

    @dataclass(frozen=True)
    class Options(Method.Options):
        scale: Positive = 0.5

    def new_expert(self) -> Expert:
        return AllWeights(self.setup)

    def before_training(self, task: str, data: TaskData) -> None:
        weights = self._weights(task)
        self.during_task["merged"] = {name: weight.clone() for name, weight in weights.items()}
        for name, unmerged in self.memory.items():
            weights[name].copy_(unmerged)

    def after_training(self, task: str, data: TaskData) -> None:
        scale = self.options.scale
        pretrained = self.setup.pretrained_weights()
        for name, weight in self._weights(task).items():
            self.memory[name] = weight.clone()
            change = weight - pretrained[name]
            largest = (self.during_task["merged"][name] - pretrained[name]) / scale
            largest = torch.where(change.abs() >= largest.abs(), change, largest)
            weight.copy_(pretrained[name] + scale * largest)

    def _weights(self, task: str) -> dict[str, torch.Tensor]:
        expert = self.experts[task]
        assert expert is not None
        return expert.backbone_weights()
