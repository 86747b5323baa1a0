"""The paper's: five K-Means keys a task, and the nearest key in L1 distance."""

import warnings

import torch
from torch import Tensor
lazy from sklearn.cluster import KMeans
lazy from sklearn.exceptions import ConvergenceWarning
lazy from threadpoolctl import threadpool_limits

from benchmark.method import Expert
from benchmark.routing.base import Router

KEYS_PER_TASK = 5


def cluster(rows: Tensor, count: int, attempts: int = 1) -> Tensor:
    """The centres of k-means, on the CPU. The same rows always give the same ones."""
    # With more threads, scikit-learn adds up partial sums in the order that they finish.
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        fitted = KMeans(count, n_init=attempts, random_state=0).fit(rows.cpu().numpy())
    return torch.from_numpy(fitted.cluster_centers_)


class NearestCentre(Router):
    def fit(self, features: Tensor, expert: Expert | None) -> Tensor:
        is_small = len(features) <= KEYS_PER_TASK
        centres = features if is_small else cluster(features, KEYS_PER_TASK, attempts=10)
        distinct: Tensor = centres.unique(dim=0)
        return distinct

    def route(self, features: Tensor) -> Tensor:
        """A tie goes to the earlier task."""
        distances = [torch.cdist(features, centres, p=1).amin(1) for centres in self.keys]
        return torch.stack(distances, dim=1).argmin(1)
