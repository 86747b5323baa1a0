"""The paper's router: five K-Means keys a task, and the nearest key in L1 distance."""

import warnings

import numpy as np
import torch
from torch import Tensor

KEYS_PER_TASK = 5


def fit_keys(features: Tensor) -> Tensor:
    """Cluster centres of a task's unit-length training features (items, width)."""
    from sklearn.cluster import KMeans  # Slow to import, and a zero-shot run fits no keys.
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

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


def nearest_task(features: Tensor, keys: list[Tensor]) -> Tensor:
    """For each row, the index of the task that owns the nearest key; the earlier task on a tie."""
    distances = [torch.cdist(features, own, p=1).amin(1) for own in keys]
    return torch.stack(distances, dim=1).argmin(1)
