"""A mean a task and one shrunk covariance; the likeliest task wins."""

from torch import Tensor

from benchmark.routing.base import LinearRouter, solve_regularised


class SharedCovariance(LinearRouter):
    """Tasks are equally likely beforehand, since the metrics weigh them equally.

    The shrinkage is the oracle-approximating estimate (OAS), which needs no stored samples.
    """

    def solve(self, counts: Tensor, means: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor]:
        covariance = scatter / counts.sum()
        variance = covariance.diagonal().mean()
        mean_square = covariance.square().mean()
        excess = (counts.sum() + 1) * (mean_square - variance**2 / len(covariance))
        shrinkage = ((mean_square + variance**2) / excess).nan_to_num(1).clamp(0, 1)
        weights = solve_regularised((1 - shrinkage) * covariance, shrinkage * variance, means)
        biases = -(weights * means).sum(1) / 2
        return weights, biases
