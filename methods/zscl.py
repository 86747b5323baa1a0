"""ZSCL: fine-tuning that distils the pretrained model on reference data, and averages weights.

    loss += LwF's distillation, from the pretrained model + Σ (θ - θ before this task)²

A task ends with the mean of its starting weights and of evenly spaced snapshots. After Zheng et
al., "Preventing Zero-Shot Transfer Degradation in Continual Learning of Vision-Language Models"
(2023).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F

from benchmark.method import Losses, Step, TaskData, Unprompted
from benchmark.settings import Small, Weight
from methods.finetune import Finetune
from methods.lwf import distillation_loss

_COUNT = "count"


class Zscl(Finetune):
    """During a task, `memory` holds the running mean of each weight, and the snapshots' count."""

    label = "ZSCL"
    ignores = Finetune.ignores  # A subclass does not inherit these.
    search: ClassVar[Mapping[str, Sequence[Any]]] = {"options.weight": [0.1, 1.0, 10.0]}

    @dataclass(frozen=True)
    class Options(Finetune.Options):
        weight: Weight = 1.0  # of the distillation
        anchor_weight: Weight = 1.0
        snapshots: Small = 10  # in each task

    def before_training(self, task: str, data: TaskData) -> None:
        weights = self.weights(task)
        self.during_task["anchor"] = {name: weight.clone() for name, weight in weights.items()}
        self.memory.update({name: weight.clone() for name, weight in weights.items()})
        self.memory[_COUNT] = torch.tensor(1)

    def reference_losses(self, task: str, step: Step) -> Losses:
        loss = distillation_loss(step.outputs_of(None), step.outputs)
        return {"distillation": self.options.weight * loss}

    def extra_losses(self, task: str, features: Unprompted) -> Losses:
        anchor = self.during_task["anchor"]
        distances = [
            F.mse_loss(weight, anchor[name], reduction="sum")
            for name, weight in self.weights(task).items()
        ]
        return {"anchor": self.options.anchor_weight * torch.stack(distances).sum()}

    def after_step(self, task: str, steps_done: int, steps: int) -> None:
        snapshots = self.options.snapshots
        if snapshots * steps_done // steps > snapshots * (steps_done - 1) // steps:
            self.memory[_COUNT] += 1
            share = 1 / self.memory[_COUNT].item()
            for name, weight in self.weights(task).items():
                self.memory[name].lerp_(weight, share)

    def after_training(self, task: str, data: TaskData) -> None:
        for name, weight in self.weights(task).items():
            weight.copy_(self.memory[name])
        self.memory.clear()
