"""EWC: fine-tuning that holds on to the weights which mattered to earlier tasks.

    loss += λ/2 · Σ F (θ - θ before this task)²

F is the mean, over the earlier tasks, of their batches' mean squared gradient. After Kirkpatrick
et al. (2017), in the form for image-text pairs of Zhu et al., "CTP" (2023).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
from msgspec import Meta
from torch import Tensor

from benchmark.method import Losses, TaskData, Unprompted
from methods.finetune import Finetune


def weighted_square(change: Tensor, importance: Tensor) -> Tensor:
    """Σ importance · change², with half of the passes over memory that autograd would make."""
    half_gradient = importance * change.detach()
    value = half_gradient.flatten() @ change.flatten()
    return 2 * value - value.detach()  # The same value, with the whole gradient.


class Ewc(Finetune):
    """`memory` holds F, under the names of the weights."""

    label = "EWC"
    ignores = Finetune.ignores  # A subclass does not inherit these.
    search: ClassVar[Mapping[str, Sequence[Any]]] = {"options.weight": [1e5, 1e6, 1e7]}

    @dataclass(frozen=True)
    class Options(Finetune.Options):
        # λ. It depends on the rate, and on the batch size as F does.
        weight: Annotated[float, Meta(ge=0, le=1e12)] = 1e6

    def before_training(self, task: str, data: TaskData) -> None:
        weights = self.weights(task)
        self.during_task["anchor"] = {name: weights[name].clone() for name in self.memory}

    def extra_losses(self, task: str, features: Unprompted) -> Losses:
        if not self.memory:
            return {}
        weights = self.weights(task)
        anchor = self.during_task["anchor"]
        penalties = [
            weighted_square(weights[name] - anchor[name], fisher)
            for name, fisher in self.memory.items()
        ]
        return {"ewc": self.options.weight / 2 * torch.stack(penalties).sum()}

    def after_training(self, task: str, data: TaskData) -> None:
        self.during_task.clear()  # The anchor is as large as the model.
        sums = {name: torch.zeros_like(weight) for name, weight in self.weights(task).items()}
        batches = 0
        for gradients in data.gradients():
            batches += 1
            for name, gradient in gradients.items():
                sums[name].addcmul_(gradient, gradient)
        tasks = len(self.experts)
        for name, total in sums.items():
            earlier = self.memory.get(name, 0)
            self.memory[name] = ((tasks - 1) * earlier + total / max(1, batches)) / tasks
