"""The nearest by cosine of the keys that the method itself trains."""

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmark.method import Expert
from benchmark.routing.base import Router


class LearnedKey(Router):
    needs_expert_keys = True

    def fit(self, features: Tensor, expert: Expert | None) -> Tensor:
        assert expert is not None
        key = expert.routing_keys()[self.modality]
        return F.normalize(key.detach().cpu(), dim=0)

    def route(self, features: Tensor) -> Tensor:
        cosines = features @ torch.stack(self.keys).T
        return cosines.argmax(1)
