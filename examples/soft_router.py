"""Weights by cosine to each task's mean, and the frozen model for what is far from all."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmark.method import Expert
from benchmark.routing import Router
from benchmark.settings import Positive


class SoftNearestMean(Router):
    @dataclass(frozen=True)
    class Options(Router.Options):
        temperature: Positive = 0.02
        least_cosine: float = 0.5

    def fit(self, features: Tensor, expert: Expert | None) -> Tensor:
        return F.normalize(features.mean(0), dim=0)

    def route(self, features: Tensor) -> Tensor:
        cosines = features @ torch.stack(self.keys).T
        weights = (cosines / self.options.temperature).softmax(1)
        return weights * (cosines >= self.options.least_cosine)  # The rest is the frozen model's.
