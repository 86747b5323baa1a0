"""What a router implements.

Shapes: Q queries, E feature width, K tasks so far.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from benchmark.method import Expert
from benchmark.settings import Modality


class Router(ABC):
    """Picks a task from one modality's unprompted, unit-length features."""

    given_true_task: ClassVar[bool] = False
    """A control whose `route` the evaluator never calls."""

    needs_expert_keys: ClassVar[bool] = False

    def __init__(self, modality: Modality, seed: int) -> None:
        self.modality, self.seed = modality, seed
        self.keys: list[Tensor] = []  # all that `route` may read; stored with each task's weights
        self.sums: dict[str, Tensor] = {}  # what `fit` carries from task to task

    def fit(self, features: Tensor, expert: Expert | None) -> Tensor:
        """The keys to store for a new task, from its distinct training items."""
        return torch.empty(0)

    @abstractmethod
    def route(self, features: Tensor) -> Tensor:
        """(Q,): the stage of each query's task."""


class LinearRouter(Router):
    """Keeps each task's size and mean and one scatter matrix, and solves afresh after each task.

    A stage's keys are a classifier (K, E + 1) over all tasks so far, with the bias last.
    """

    @abstractmethod
    def solve(self, counts: Tensor, means: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor]:
        """Weights (K, E) and biases (K,). `scatter` is taken about each task's own mean."""

    def fit(self, features: Tensor, expert: Expert | None) -> Tensor:
        mean = features.mean(0, keepdim=True, dtype=torch.float64)
        centred, nothing = features - mean, mean.new_zeros(0)
        self.sums = {
            "counts": torch.cat([self.sums.get("counts", nothing), torch.tensor([len(features)])]),
            "means": torch.cat([self.sums.get("means", nothing), mean]),
            "scatter": self.sums.get("scatter", 0) + centred.T @ centred,
        }
        weights, biases = self.solve(**self.sums)
        return torch.cat([weights, biases[:, None]], dim=1)

    def route(self, features: Tensor) -> Tensor:
        classifier = self.keys[-1]
        return (features.double() @ classifier[:, :-1].T + classifier[:, -1]).argmax(1)


def solve_regularised(matrix: Tensor, ridge: Tensor, rows: Tensor) -> Tensor:
    """rows · (matrix + ridge·I)⁻¹. The floor keeps a task of equal items solvable."""
    diagonal = ridge.clamp(min=1e-12) * torch.eye(len(matrix), dtype=matrix.dtype)
    solved: Tensor = torch.linalg.solve(matrix + diagonal, rows, left=False)
    return solved
