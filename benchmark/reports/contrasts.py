"""Differences between variants on the same queries."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from benchmark.reports.comparisons import Comparison, Variant
from benchmark.reports.intervals import Interval, Sample, interval
from benchmark.reports.kinds import kinds_of
from benchmark.runs.recall import Key

Mask = NDArray[np.bool_]


class Contrasts:
    """For one split and direction of a comparison."""

    def __init__(self, comparison: Comparison, key: Key) -> None:
        self.key = key
        self.queries = comparison.first.sorted_queries(key)
        self.task_names, self.tasks = np.unique([q.task for q in self.queries], return_inverse=True)
        self.photos = np.unique([q.image for q in self.queries], return_inverse=True)[1]

    @cached_property
    def kinds(self) -> dict[str, Mask]:
        return kinds_of(self.queries)

    def of_task(self, name: str) -> Mask:
        return np.array([query.task == name for query in self.queries])

    def sample(self, variant: Variant, k: int = 1, metric: str = "final") -> Sample:
        values = np.stack([run.per_query(self.key, k, metric) for run in variant.runs])
        return Sample(values, variant.learns)

    def difference(
        self, a: Variant, b: Variant, k: int = 1, metric: str = "final", among: Mask | None = None
    ) -> Interval:
        """a minus b: the mean over tasks, or over the queries `among`."""
        first, second = (self.sample(variant, k, metric) for variant in (a, b))
        samples = [first, second._replace(values=-second.values)]
        repeats = [[(r.identity["seed"], r.identity["order"]) for r in v.runs] for v in (a, b)]
        if repeats[0] == repeats[1]:
            samples = [Sample(first.values - second.values, a.learns or b.learns)]
        if among is None:
            count = len(self.task_names)
            return interval(samples, self.tasks, np.full(count, 1 / count), self.photos)
        return interval(samples, among.astype(np.intp), np.array([0.0, 1.0]), self.photos)

    def against_the_rest(self, variant: Variant, among: Mask) -> Interval:
        """R@1 on some queries minus that on all others."""
        return interval(
            [self.sample(variant)], among.astype(np.intp), np.array([-1.0, 1.0]), self.photos
        )
