"""What a router implements.

Shapes: Q queries, E feature width, K tasks so far.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from benchmark.method import Expert
from benchmark.settings import Modality

NO_TASK = -1
"""The route of a query that resembles no task. The frozen model serves it."""


class Router(ABC):
    """Picks a task from one modality's unprompted, unit-length features.

    After each task, the runner calls `fit` and appends the result to `keys`. Features and keys are
    on the CPU.
    """

    given_true_task: ClassVar[bool] = False
    """Marks a control: the evaluator uses each query's true task, and never calls `route`."""

    ignores_features: ClassVar[bool] = False
    """Marks a control that routes a query by its place in the list, not by what it shows."""

    needs_expert_keys: ClassVar[bool] = False
    """Whether `fit` reads the expert's `routing_keys`. A method without them is then refused."""

    @dataclass(frozen=True)
    class Options:
        """The router's own settings: `--router_options.NAME` on the command line."""

    def __init__(self, modality: Modality, seed: int, options: Any = None) -> None:
        self.options = options or self.Options()
        self.modality = modality
        self.seed = seed
        self.keys: list[Tensor] = []
        """What `fit` returned for each task. It is stored, and is all that `route` may read."""
        self.sums: dict[str, Tensor] = {}
        """What `fit` carries from one task to the next. It survives a resume."""

    def fit(self, features: Tensor, expert: Expert | None) -> Tensor:
        """The keys of a new task, from the features (items, E) of its distinct training items."""
        return torch.empty(0)

    @abstractmethod
    def route(self, features: Tensor) -> Tensor:
        """For queries' features (Q, E), the index (Q,) in `keys` of each one's task, or NO_TASK.

        It may instead return weights (Q, K) of the tasks. What a row lacks of a sum of one goes to
        the frozen model.
        """


class LinearRouter(Router):
    """Keeps each task's size and mean and one scatter matrix, and solves afresh after each task.

    A stage's keys are a classifier (K, E + 1) over all tasks so far, with the bias last.
    """

    @abstractmethod
    def solve(self, counts: Tensor, means: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor]:
        """Weights (K, E) and biases (K,). `scatter` is taken about each task's own mean."""

    def fit(self, features: Tensor, expert: Expert | None) -> Tensor:
        mean = features.mean(0, keepdim=True, dtype=torch.float64)
        centred = features - mean
        count = torch.tensor([len(features)])
        empty = mean.new_zeros(0)
        self.sums = {
            "counts": torch.cat([self.sums.get("counts", empty), count]),
            "means": torch.cat([self.sums.get("means", empty), mean]),
            "scatter": self.sums.get("scatter", 0) + centred.T @ centred,
        }
        weights, biases = self.solve(**self.sums)
        return torch.cat([weights, biases[:, None]], dim=1)

    def route(self, features: Tensor) -> Tensor:
        classifier = self.keys[-1]
        weights, biases = classifier[:, :-1], classifier[:, -1]
        scores = features.double() @ weights.T + biases
        return scores.argmax(1)


def solve_regularised(matrix: Tensor, ridge: Tensor, rows: Tensor) -> Tensor:
    """rows · (matrix + ridge·I)⁻¹. The floor keeps a task of equal items solvable."""
    diagonal = ridge.clamp(min=1e-12) * torch.eye(len(matrix), dtype=matrix.dtype)
    solved: Tensor = torch.linalg.solve(matrix + diagonal, rows, left=False)
    return solved


def oas_shrinkage(covariance: Tensor, count: Tensor | int) -> Tensor:
    """The share in 0..1 by which to move a sample covariance towards a multiple of the identity.

    It is the oracle-approximating estimate, which needs no stored samples.
    """
    variance = covariance.diagonal().mean()
    mean_square = covariance.square().mean()
    excess = (count + 1) * (mean_square - variance**2 / len(covariance))
    return ((mean_square + variance**2) / excess).nan_to_num(1).clamp(0, 1)
