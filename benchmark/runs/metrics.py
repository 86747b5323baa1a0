"""The measures that follow from the recall of each task after each stage."""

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


def backward_transfer(recall: NDArray[np.float64]) -> float:
    """The mean, over tasks before the last, of final recall minus that in the task's own stage."""
    return mean_of_present((recall[-1] - recall.diagonal())[:-1])


def transfer(untrained_recall: NDArray[np.float64]) -> float:
    """From recall[stage, task] before each task's stage: the mean over stages, then over tasks."""
    return mean_of_present(np.array([mean_of_present(task) for task in untrained_recall.T]))


def mean_of_present(values: NDArray[np.float64]) -> float:
    """NaN only if all are."""
    present = values[~np.isnan(values)]
    return float(present.mean()) if present.size else np.nan
