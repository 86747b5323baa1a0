"""Control: each query goes to a seeded random task."""

import torch
from torch import Tensor

from benchmark.routing.base import Router
from benchmark.utils.storage import derived_seed


class RandomTask(Router):
    ignores_features = True

    def route(self, features: Tensor) -> Tensor:
        """Each task bids for each query, so a query moves only when a new task outbids the rest."""

        def bids(stage: int) -> Tensor:
            generator = torch.Generator().manual_seed(derived_seed(self.seed, self.modality, stage))
            return torch.rand(len(features), generator=generator)

        return torch.stack([bids(stage) for stage in range(len(self.keys))]).argmax(0)
