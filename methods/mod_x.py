"""Mod-X: fine-tuning that keeps the earlier model's scores, on the queries that it got right.

    D(S', S) = mean over rows of [the best of S' is right] · KL(softmax(S') ‖ softmax(S))

S' are the teacher's scores and S the student's, without a temperature. The loss is the mean of D
over the directions. After Ni et al., "Continual Vision-Language Representation Learning with
Off-Diagonal Information" (2023).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmark.method import Losses, Ranking, Step
from benchmark.settings import Weight
from methods.lwf import Lwf

# Logits vary about this much more than cosines do, and a small divergence grows with the square.
_LOGIT_SCALE = 100


def trusted_divergence(teacher: Ranking, student: Ranking) -> Tensor:
    best = teacher.scores.argmax(1, keepdim=True)
    is_trusted = teacher.is_right.gather(1, best)
    wanted = teacher.scores.log_softmax(1)
    given = student.scores.log_softmax(1)
    divergence = F.kl_div(given, wanted, reduction="none", log_target=True)
    return (is_trusted * divergence).sum(1).mean()


class ModX(Lwf):
    """It has LwF's teacher."""

    label = "Mod-X"
    ignores = Lwf.ignores  # A subclass does not inherit these.
    search: ClassVar[Mapping[str, Sequence[Any]]] = {"options.weight": [560.0, 5600.0, 56000.0]}

    @dataclass(frozen=True)
    class Options(Lwf.Options):
        weight: Weight = 5600  # The paper's is 20, on the sum of a batch of 280 rows.

    def output_losses(self, task: str, step: Step) -> Losses:
        teacher = step.outputs_of(self.during_task["teacher"])
        directions = zip(teacher.rankings, step.outputs.rankings, strict=True)
        divergences = [trusted_divergence(*rankings) for rankings in directions]
        weight = self.options.weight
        if teacher.boxes is not None:  # These scores are logits, not cosines.
            weight /= _LOGIT_SCALE**2
        return {"distillation": weight * torch.stack(divergences).mean()}
