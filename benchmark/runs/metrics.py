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
    has_queries = ~np.isnan(recall).all(0)
    recall = recall[:, has_queries]
    final = recall[-1].mean()
    average = np.nanmean(recall, 0).mean()

    seen_before_last_stage = ~np.isnan(recall[:-1]).all(0)
    earlier = recall[:, seen_before_last_stage]
    forgetting = np.nan
    if earlier.size:
        best_before = np.nanmax(earlier[:-1], 0)
        forgetting = (best_before - earlier[-1]).mean()
    return Summary(float(final), float(average), float(forgetting))
