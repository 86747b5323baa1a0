"""Whether an image resembles those of a task, from a Gaussian of their frozen features."""

import torch
from torch import Tensor, nn

from benchmark.routing.density import fit_gaussian, squared_distance

_FOLDS = 5
_MARGIN = 2.5  # times the median squared distance of the task's own images


class Familiarity(nn.Module):
    gaussian: Tensor
    limit: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("gaussian", torch.zeros(width + 1, width))
        self.register_buffer("limit", torch.tensor(torch.inf))

    def forward(self, features: Tensor) -> Tensor:
        """True or false, for each row."""
        return squared_distance(features, self.gaussian) <= self.limit

    def fit(self, features: Tensor) -> None:
        """An image lies far nearer to a Gaussian that has seen it, so the limit is from others."""
        self.gaussian.copy_(fit_gaussian(features))
        self.limit.fill_(torch.inf)
        if len(features) < _FOLDS:
            return
        features = features.cpu()
        distances = []
        for fold in range(_FOLDS):
            is_held_out = torch.arange(len(features)) % _FOLDS == fold
            of_the_others = fit_gaussian(features[~is_held_out])
            distances.append(squared_distance(features[is_held_out], of_the_others))
        self.limit.copy_(_MARGIN * torch.cat(distances).median())
