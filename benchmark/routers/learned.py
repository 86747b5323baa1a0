"""The nearest by cosine of the keys that the method itself trains."""

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmark.method import Expert
from benchmark.routing import Router


class LearnedKey(Router):
    needs_expert_keys = True

    def fit(self, features: Tensor, expert: Expert | None) -> Tensor:
        assert expert is not None
        return F.normalize(expert.routing_keys()[self.modality].detach().cpu(), dim=0)

    def route(self, features: Tensor) -> Tensor:
        return (features @ torch.stack(self.keys).T).argmax(1)
