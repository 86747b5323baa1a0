"""Final recall, average recall and forgetting."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Summary(NamedTuple):
    final: float
    average: float
    forgetting: float  # NaN until a task has been evaluated twice


def summarise(recall: NDArray[np.float64]) -> Summary:
    """From recall[stage, task]: NaN before a task's stage, and for a task without queries."""
    recall = recall[:, ~np.isnan(recall).all(0)]
    earlier = recall[:, ~np.isnan(recall[:-1]).all(0)]
    lost = np.nanmax(earlier[:-1], 0) - earlier[-1] if earlier.size else np.array(np.nan)
    return Summary(
        float(recall[-1].mean()), float(np.nanmean(recall, 0).mean()), float(lost.mean())
    )
