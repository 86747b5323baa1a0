"""The columns that a paper's table can have."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmark.reports.comparisons import Variant
from benchmark.reports.formatting import Cell, Mean
from benchmark.runs.recall import KS, Key


class Score(NamedTuple):
    """A column of summary.csv. A table has it once for each split and direction."""

    heading: str
    column: str
    k: int = 1

    @property
    def best(self) -> Callable[..., float]:
        return min if self.column in ("forgetting", "routing_cost") else max

    def value(self, variant: Variant, key: Key) -> Mean:
        return score(variant, key, self.k, self.column)


class Cost(NamedTuple):
    heading: str
    value: Callable[[Variant], Cell]


def score(variant: Variant, key: Key, k: int, column: str) -> Mean:
    return Mean.over_runs([run.summary[key][k][column] for run in variant.runs])


def parameters(variant: Variant) -> int:
    return variant.runs[0].parameters_per_task


def _kept_megabytes(variant: Variant) -> Mean:
    kept = variant.runs[0].provenance.kept_bytes
    return Mean(math.nan if kept is None else kept / 1e6, math.nan)


def _minutes(attribute: str, variant: Variant) -> Mean:
    return Mean(float(np.mean([getattr(run, attribute) for run in variant.runs])) / 60, math.nan)


SCORES = {
    **{f"r@{k}": Score(f"R@{k}", "final", k) for k in KS},
    **{f"f@{k}": Score(f"F@{k}", "forgetting", k) for k in KS},
    "average": Score("Average R@1", "average"),
    "backward_transfer": Score("Backward transfer", "backward_transfer"),
    "transfer": Score("Transfer", "transfer"),
    "stale_index": Score("Stale index", "stale_index"),
    "retention": Score("Retention", "retention"),
    "routing_cost": Score("Routing cost", "routing_cost"),
}
COSTS = {
    "parameters": Cost("Parameters per task", parameters),
    "kept_mb": Cost("Kept MB", _kept_megabytes),
    "training_minutes": Cost("Training minutes", partial(_minutes, "training_seconds")),
    "minutes": Cost("Minutes", partial(_minutes, "seconds")),
}
RUN_COUNT = {"n": Cost("n", lambda variant: len(variant.runs))}
