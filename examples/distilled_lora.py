"""One LoRA through all tasks, held to the rankings that it gave before each task."""

from dataclasses import dataclass
from typing import ClassVar

import torch.nn.functional as F

from benchmark.method import Expert, Losses, Method, Step, TaskData
from benchmark.settings import Weight
from methods.lora import LowRankUpdates


class DistilledLora(Method):
    label = "Distilled LoRA"
    per_task = False
    defaults: ClassVar = {"train.rate": 0.001}

    @dataclass(frozen=True)
    class Options(Method.Options):
        weight: Weight = 1.0

    def new_expert(self) -> Expert:
        return LowRankUpdates(self.setup, rank=4)

    def before_training(self, task: str, data: TaskData) -> None:
        self.during_task["teacher"] = self.experts[task].frozen_copy()

    def output_losses(self, task: str, step: Step) -> Losses:
        teacher = step.outputs_of(self.during_task["teacher"])
        scale = teacher.logit_scale
        loss = 0
        for wanted, given in zip(teacher.rankings, step.outputs.rankings, strict=True):
            targets = (scale * wanted.scores).softmax(1)
            loss += F.cross_entropy(scale * given.scores, targets)
        return {"distillation": self.options.weight * loss}
