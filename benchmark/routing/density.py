"""DIKI's: a Gaussian with its own covariance for each task; the highest density wins.

Shapes: Q queries, E feature width.
"""

import math

import torch
from torch import Tensor

from benchmark.method import Expert
from benchmark.routing.base import Router, oas_shrinkage

_FLOOR = 1e-7  # on the diagonal, for a task whose items are all equal


def fit_gaussian(features: Tensor) -> Tensor:
    """(E + 1, E): the mean, and below it the inverse Cholesky factor of the shrunk covariance."""
    rows = features.cpu().double()
    mean = rows.mean(0)
    covariance = (rows - mean).T @ (rows - mean) / len(rows)
    shrinkage = oas_shrinkage(covariance, len(rows))
    identity = torch.eye(len(mean), dtype=rows.dtype)
    ridge = shrinkage * covariance.diagonal().mean() + _FLOOR
    factor = torch.linalg.cholesky((1 - shrinkage) * covariance + ridge * identity)
    whitening = torch.linalg.solve_triangular(factor, identity, upper=False)
    return torch.cat([mean[None], whitening]).float()


def squared_distance(features: Tensor, gaussian: Tensor) -> Tensor:
    """(Q,): Mahalanobis's."""
    mean, whitening = gaussian[0], gaussian[1:]
    return ((features - mean) @ whitening.T).square().sum(1)


def log_density(features: Tensor, gaussian: Tensor) -> Tensor:
    """(Q,), with the normalising constant."""
    whitening = gaussian[1:]
    log_normaliser = whitening.diagonal().log().sum() - len(whitening) * math.log(2 * math.pi) / 2
    return log_normaliser - squared_distance(features, gaussian) / 2


class HighestDensity(Router):
    def fit(self, features: Tensor, expert: Expert | None) -> Tensor:
        return fit_gaussian(features)

    def route(self, features: Tensor) -> Tensor:
        densities = [log_density(features, gaussian) for gaussian in self.keys]
        return torch.stack(densities, dim=1).argmax(1)
