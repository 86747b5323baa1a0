"""A mean a task and one shrunk covariance; the likeliest task wins."""

from torch import Tensor

from benchmark.routing.base import LinearRouter, oas_shrinkage, solve_regularised


class SharedCovariance(LinearRouter):
    """Tasks are equally likely beforehand, since the metrics weigh them equally."""

    def solve(self, counts: Tensor, means: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor]:
        covariance = scatter / counts.sum()
        variance = covariance.diagonal().mean()
        shrinkage = oas_shrinkage(covariance, counts.sum())
        weights = solve_regularised((1 - shrinkage) * covariance, shrinkage * variance, means)
        biases = -(weights * means).sum(1) / 2
        return weights, biases
