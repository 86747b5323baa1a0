"""The paper's: five K-Means keys a task, and the nearest key in L1 distance."""

import warnings

import numpy as np
import torch
from torch import Tensor
lazy from sklearn.cluster import KMeans
lazy from sklearn.exceptions import ConvergenceWarning
lazy from threadpoolctl import threadpool_limits

from benchmark.method import Expert
from benchmark.routing.base import Router

KEYS_PER_TASK = 5


class NearestCentre(Router):
    def fit(self, features: Tensor, expert: Expert | None) -> Tensor:
        rows = features.numpy()
        if len(rows) <= KEYS_PER_TASK:
            return torch.from_numpy(np.unique(rows, axis=0))
        # With more threads, scikit-learn adds up partial sums in the order that they finish.
        with (
            threadpool_limits(1),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            centres = KMeans(KEYS_PER_TASK, n_init=10, random_state=0).fit(rows).cluster_centers_
        return torch.from_numpy(np.unique(centres, axis=0))

    def route(self, features: Tensor) -> Tensor:
        """A tie goes to the earlier task."""
        distances = [torch.cdist(features, centres, p=1).amin(1) for centres in self.keys]
        return torch.stack(distances, dim=1).argmin(1)
