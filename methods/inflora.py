"""InfLoRA: each task's LoRA reads only directions of its input that earlier tasks did not use.

For each attention layer, `memory` holds an orthonormal basis M of the used directions. C is the
mean of x xᵀ over a task's tokens x, and R = (I - M Mᵀ) C. `down` is fixed to R's leading singular
vectors, and only `up` is trained, for the keys and values. After Liang and Li, "InfLoRA:
Interference-Free Low-Rank Adaptation for Continual Learning" (2024).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from benchmark.method import Expert, Method, SiteCall, TaskData
from benchmark.settings import Share, Small
from methods._stacked_updates import StackedUpdates, Stacking

_ROUNDING = 1e-7  # A singular value that is this small beside C's norm marks no direction.


class Observer(Expert):
    """Runs an expert, and adds up x xᵀ of what enters each of its key projections."""

    def __init__(self, expert: Expert) -> None:
        super().__init__()
        self.expert = expert
        self.adapted = expert.adapted
        self.sums: dict[str, Tensor] = {}

    def intervene(self, call: SiteCall) -> Tensor:
        if call.site.role == "key":
            tokens = call.inputs[0] if call.is_token is None else call.inputs[0][call.is_token]
            tokens = tokens.flatten(0, -2).float()
            with torch.autocast(tokens.device.type, enabled=False):
                product = tokens.T @ tokens
            self.sums[call.site.name] = self.sums.get(call.site.name, 0) + product.cpu().double()
        return self.expert.intervene(call)


def unused_directions(moment: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    """R's left singular vectors as columns, and each one's share σ² / ‖C‖² of C."""
    vectors, values, _ = torch.linalg.svd(moment - basis @ (basis.T @ moment))
    relative = values / moment.norm()
    count = min(len(moment) - basis.shape[1], int((relative > _ROUNDING).sum()))
    return vectors[:, :count], relative[:count].square()


def extended(basis: Tensor, moment: Tensor, coverage: float) -> Tensor:
    """M, with as many of R's directions as it needs to cover this share of C."""
    vectors, shares = unused_directions(moment, basis)
    if basis.shape[1]:
        covered_before_each = 1 - shares.sum() + shares.cumsum(0) - shares
        count = int((covered_before_each < coverage).sum())
    else:  # The first task stops just short of the coverage.
        count = max(1, int((shares.cumsum(0) < coverage).sum()))
    return torch.cat([basis, vectors[:, :count]], dim=1)


class InfLora(Stacking):
    label = "InfLoRA"
    ignores = ("prompts", "dataset.related")
    defaults: ClassVar[Mapping[str, Any]] = {"train.optimizer": "adamw", "train.rate": 5e-4}

    @dataclass(frozen=True)
    class Options(Method.Options):
        rank: Small = 10
        coverage: Share = 0.98  # after the first task. It rises evenly towards 1.

    def new_expert(self) -> Expert:
        sites = self.setup.find_sites("key", "value")
        expert = StackedUpdates(sites, self.options.rank, self.latest())
        for pairs in expert.pairs.values():
            pairs.down.requires_grad_(False)
        return expert

    def before_training(self, task: str, data: TaskData) -> None:
        expert = self.experts[task]
        assert isinstance(expert, StackedUpdates)
        for name, moment in self._moments(task, data).items():
            vectors, _ = unused_directions(moment, self._basis(name))
            rows = vectors.T[: self.options.rank] / math.sqrt(3)  # Any further rows stay zero.
            value_site = self.setup.sites[name]._replace(role="value")
            for site_name in (name, value_site.name):
                expert.pairs[site_name].down[: len(rows)] = rows

    def after_training(self, task: str, data: TaskData) -> None:
        first = self.options.coverage
        coverage = first + (1 - first) * (len(self.experts) - 1) / self.setup.task_count
        for name, moment in self._moments(task, data).items():
            self.memory[name] = extended(self._basis(name), moment, coverage).float()

    def _moments(self, task: str, data: TaskData) -> dict[str, Tensor]:
        """C of each layer, up to a factor that makes no difference."""
        expert = self.experts[task]
        assert expert is not None
        observer = Observer(expert)
        data.run_through(observer)
        return observer.sums

    def _basis(self, name: str) -> Tensor:
        empty = torch.empty(self.setup.sites[name].input_width, 0)
        return self.memory.get(name, empty).cpu().double()
