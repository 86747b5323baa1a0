"""Recall, summary and routing tables, derived from a run's per-query outcomes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmark.metrics import summarise
from benchmark.runs.results import Results

KS = (1, 5, 10)


class RecallRow(NamedTuple):
    split: str
    direction: str
    stage: int
    task: str
    k: int
    recall: float
    queries: int


class SummaryRow(NamedTuple):
    split: str
    direction: str
    k: int
    final: float
    average: float
    forgetting: float
    pooled: float
    routing_cost: float


class RoutingRow(NamedTuple):
    split: str
    modality: str
    stage: int
    task: str
    accuracy: float
    queries: int


def task_means(results: Results, split: str, direction: str, name: str) -> NDArray[np.float64]:
    """Percentages [k, stage, task] of ranks within K, or [0, stage, task] of right routes."""
    task_of, count = results.task_of[split, direction], len(results.tasks)
    means = np.full((1 if name == "route" else len(KS), count, count), np.nan)
    for stage in range(count):
        if (values := results.outcome(stage, split, direction, name)) is not None:
            tasks = task_of[: len(values)]
            sizes = np.bincount(tasks, minlength=count)
            for row, hits in enumerate(
                [values == tasks] if name == "route" else [values <= k for k in KS]
            ):
                totals = np.bincount(tasks, 100.0 * hits, count)
                np.divide(totals, sizes, out=means[row, stage], where=sizes > 0)
    return means


def _cells(
    results: Results, key: tuple[str, str], name: str
) -> Iterator[tuple[int, str, list[float], int]]:
    means, sizes = task_means(results, *key, name), np.bincount(results.task_of[key])
    for stage, task in np.argwhere(~np.isnan(means[0])).tolist():
        yield stage, results.tasks[task], means[:, stage, task].tolist(), int(sizes[task])


def recall_rows(results: Results) -> list[RecallRow]:
    return [
        RecallRow(*key, stage, task, k, recall, queries)
        for key in results.queries
        for stage, task, recalls, queries in _cells(results, key, "rank")
        for k, recall in zip(KS, recalls, strict=True)
    ]


def routing_rows(results: Results) -> list[RoutingRow]:
    return [
        RoutingRow(split, "text" if direction == "t2i" else "image", stage, task, accuracy, queries)
        for split, direction in results.queries
        for stage, task, (accuracy,), queries in _cells(results, (split, direction), "route")
    ]


def summary_rows(results: Results) -> list[SummaryRow]:
    rows = []
    for key in results.queries:
        routed, ideal = (task_means(results, *key, name) for name in ("rank", "true_task_rank"))
        ranks = results.outcome(len(results.tasks) - 1, *key, "rank")
        assert ranks is not None
        for index, k in enumerate(KS):
            summary = summarise(routed[index])
            cost = summarise(ideal[index]).final - summary.final
            rows.append(SummaryRow(*key, k, *summary, 100 * float(np.mean(ranks <= k)), cost))
    return rows
