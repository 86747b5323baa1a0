"""LwF: fine-tuning that distils the model from before the task, on the task's own batches.

    K(Z', Z) = τ² · mean over rows of CrossEntropy(softmax(Z'/τ), softmax(Z/τ)),  τ = 2

Z' are the teacher's logits, and Z the student's. After Li and Hoiem (2017), in the form for image-
text models of Zheng et al., "ZSCL" (2023).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor

from benchmark.method import Losses, Outputs, Step, TaskData
from benchmark.settings import Weight
from methods.finetune import Finetune

_TEMPERATURE = 2
_CANDIDATES = 100


def _soft_cross_entropy(teacher: Tensor, student: Tensor) -> Tensor:
    targets = (teacher / _TEMPERATURE).softmax(1)
    return _TEMPERATURE**2 * F.cross_entropy(student / _TEMPERATURE, targets)


def distillation_loss(teacher: Outputs, student: Outputs) -> Tensor:
    """Of embeddings: K(Z', Z) + K(Z'ᵀ, Zᵀ), where both models' images meet the teacher's texts.

    Of boxes: K(Z', Z) over those that the teacher scores highest.
    """
    if teacher.embeddings:
        texts = teacher.logit_scale * teacher.embeddings["text"]
        wanted = teacher.embeddings["image"] @ texts.T
        given = student.embeddings["image"] @ texts.T
        return _soft_cross_entropy(wanted, given) + _soft_cross_entropy(wanted.T, given.T)
    logits = teacher.rankings[0].scores
    wanted, boxes = logits.topk(min(_CANDIDATES, logits.shape[1]))
    return _soft_cross_entropy(wanted, student.rankings[0].scores.gather(1, boxes))


class Lwf(Finetune):
    label = "LwF"
    ignores = Finetune.ignores  # A subclass does not inherit these.
    search: ClassVar[Mapping[str, Sequence[Any]]] = {"options.weight": [0.1, 1.0, 10.0]}

    @dataclass(frozen=True)
    class Options(Finetune.Options):
        weight: Weight = 1.0  # of the distillation

    def before_training(self, task: str, data: TaskData) -> None:
        is_first_task = len(self.experts) == 1
        self.during_task["teacher"] = None if is_first_task else self.model(task).frozen_copy()

    def output_losses(self, task: str, step: Step) -> Losses:
        teacher = step.outputs_of(self.during_task["teacher"])
        return {"distillation": self.options.weight * distillation_loss(teacher, step.outputs)}
