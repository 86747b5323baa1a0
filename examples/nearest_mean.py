"""The task whose mean feature is nearest by cosine."""

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmark.method import Expert
from benchmark.routing import Router


class NearestMean(Router):
    def fit(self, features: Tensor, expert: Expert | None) -> Tensor:
        return F.normalize(features.mean(0), dim=0)

    def route(self, features: Tensor) -> Tensor:
        cosines = features @ torch.stack(self.keys).T  # (queries, tasks so far)
        return cosines.argmax(1)
