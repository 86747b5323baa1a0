"""One run's scores, in the shapes that reports use."""

from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmark.csv_text import cell
from benchmark.runs.identity import DEFAULTS, by_this_code
from benchmark.runs.results import PROVENANCE, Query, Results
from benchmark.runs.tables import KS

Key = tuple[str, str]  # split, direction


class Scores(Results):
    """Per-query values are sorted by task name, so runs of other task orders line up."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.identity: dict[str, Any] = DEFAULTS | self.provenance.identity
        self.stored: Callable[..., Any] = cache(self.outcome)

    @property
    def age(self) -> tuple[bool, float]:
        """Least for a run of this code, and then for the one written last."""
        return not by_this_code(self.provenance), -(self.folder / PROVENANCE).stat().st_mtime

    @cached_property
    def summary(self) -> dict[Key, dict[int, dict[str, float]]]:
        """By k and column; NaN where a value is undefined."""
        table: dict[Key, dict[int, dict[str, float]]] = {}
        for row in self.rows("summary.csv"):
            key, k = (row.pop("split"), row.pop("direction")), int(row.pop("k"))
            table.setdefault(key, {})[k] = {name: float(v or "nan") for name, v in row.items()}
        return table

    @cached_property
    def recall(self) -> dict[Key, NDArray[np.float64]]:
        """[k, stage, task]"""
        place, count = {cell(task): index for index, task in enumerate(self.tasks)}, len(self.tasks)
        table = {key: np.full((len(KS), count, count), np.nan) for key in self.summary}
        for row in self.rows("recall.csv"):
            at = KS.index(int(row["k"])), int(row["stage"]), place[row["task"]]
            table[row["split"], row["direction"]][at] = float(row["recall"])
        return table

    @cached_property
    def seconds(self) -> float:
        return sum(float(row["seconds"]) for row in self.rows("timing.csv"))

    def _by_name(self, key: Key) -> NDArray[np.intp]:
        return np.argsort(np.array(self.tasks)[self.task_of[key]], kind="stable")

    def sorted_queries(self, key: Key) -> list[Query]:
        return [self.queries[key][row] for row in self._by_name(key)]

    def last(self, key: Key, name: str) -> NDArray[Any] | None:
        values = self.stored(len(self.tasks) - 1, *key, name)
        return None if values is None else values[self._by_name(key)]

    def per_query(self, key: Key, k: int, metric: str) -> NDArray[np.float64]:
        """Values whose mean over each task, averaged over tasks, is `final` or `forgetting`."""
        final: NDArray[np.float64] = 100.0 * (self.stored(len(self.tasks) - 1, *key, "rank") <= k)
        if metric == "final":
            return final[self._by_name(key)]
        task_of, recall = self.task_of[key], self.recall[key][KS.index(k)]
        present, lost = np.unique(task_of), np.zeros_like(final)
        earlier = present[present < len(self.tasks) - 1]
        for task in earlier:
            rows = np.flatnonzero(task_of == task)
            best = self.stored(int(np.nanargmax(recall[:-1, task])), *key, "rank")[rows] <= k
            lost[rows] = (100.0 * best - final[rows]) * len(present) / len(earlier)
        return lost[self._by_name(key)]
