"""One run's scores, in the shapes that reports use."""

import math
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from benchmark.data.photos import open_image
from benchmark.errors import BenchmarkError
from benchmark.runs.identity import DEFAULTS, by_this_code
from benchmark.runs.recall import KS, Key, RecallTables, SummaryRow
from benchmark.runs.results import Query, Results


class Scores(Results):
    """Per-query values are sorted by task name, so runs of other task orders line up."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.identity: dict[str, Any] = DEFAULTS | self.provenance.identity
        self.stored: Callable[..., Any] = cache(self.outcome)

    @property
    def age(self) -> tuple[bool, float]:
        """Least for a run of this code, and then for the one that finished last."""
        finished = self.provenance.finished_at
        return not by_this_code(self.provenance), -finished.timestamp() if finished else 0

    @property
    def parameters_per_task(self) -> int:
        """The most that any one task trained."""
        return max(self.provenance.trained_parameters.values(), default=0)

    @cached_property
    def tables(self) -> RecallTables:
        return RecallTables.from_results(self)

    @cached_property
    def summary(self) -> dict[Key, dict[int, dict[str, float]]]:
        """By k and column; NaN where a value is undefined."""
        table: dict[Key, dict[int, dict[str, float]]] = {}
        for row in self._imported_summary() if self.provenance.imported else self.tables.summary():
            columns = row._asdict()
            key = columns.pop("split"), columns.pop("direction")
            k = columns.pop("k")
            table.setdefault(key, {})[k] = columns
        return table

    @cached_property
    def recall(self) -> dict[Key, NDArray[np.float64]]:
        """[k, stage, task]"""
        if not self.provenance.imported:
            return self.tables.recall
        shape = len(KS), len(self.tasks), len(self.tasks)
        table: dict[Key, NDArray[np.float64]] = {}
        for row in self.rows("recall.csv"):
            recall = table.setdefault((row["split"], row["direction"]), np.full(shape, np.nan))
            at = KS.index(int(row["k"])), int(row["stage"]), self.tasks.index(row["task"])
            recall[at] = float(row["recall"])
        return table

    def _imported_summary(self) -> list[SummaryRow]:
        """An imported run has no outcomes, so its two tables can only be held to each other."""
        derived = [
            SummaryRow.from_recall(key, k, recall[row])
            for key, recall in self.recall.items()
            for row, k in enumerate(KS)
        ]
        stored = [float(row["average"] or "nan") for row in self.rows("summary.csv")]
        averages = [row.average for row in derived]
        if not stored or len(stored) != len(derived) or not np.allclose(stored, averages):
            raise BenchmarkError(
                f"{self.folder / 'recall.csv'} and its summary.csv disagree, so one is damaged. "
                "Import the file again."
            )
        return derived

    @cached_property
    def seconds(self) -> float:
        if not (self.files / "timing.csv").is_file():
            return math.nan
        return sum(seconds for _, seconds in self.timing().values()) or math.nan

    @cached_property
    def training_seconds(self) -> float:
        if math.isnan(self.seconds):
            return math.nan
        return self.timing().get("train", (0, 0.0))[1]

    def retention(self, key: Key) -> dict[str, float]:
        """R@1 on each retention set, in this key's direction."""
        rows = self.tables.retention
        return {row.set: row.recall for row in rows if (row.direction, row.k) == (key[1], 1)}

    def thumbnail(self, name: str) -> Image.Image:
        path = self.folder / name
        if not path.resolve().is_relative_to(self.folder.resolve()):
            raise BenchmarkError(f"{self.folder} names a thumbnail outside itself.")
        return open_image(str(path))

    def _by_name(self, key: Key) -> NDArray[np.intp]:
        return np.argsort(np.array(self.tasks)[self.task_of[key]], kind="stable")

    def sorted_queries(self, key: Key) -> list[Query]:
        return [self.queries[key][row] for row in self._by_name(key)]

    def last(self, key: Key, name: str) -> NDArray[Any] | None:
        """An outcome of the last stage, in the order of `sorted_queries`."""
        values = self.stored(len(self.tasks) - 1, *key, name)
        return None if values is None else values[self._by_name(key)]

    def routed_right(self, key: Key) -> float:
        """The percentage of queries that reach their own task in the end; NaN without a router."""
        routes = self.stored(len(self.tasks) - 1, *key, "route")
        return math.nan if routes is None else 100 * float(np.mean(routes == self.task_of[key]))

    def per_query(self, key: Key, k: int, metric: str) -> NDArray[np.float64]:
        """Values whose mean over each task, averaged over tasks, is `final` or `forgetting`."""
        final: NDArray[np.float64] = 100.0 * (self.stored(len(self.tasks) - 1, *key, "rank") <= k)
        values = final if metric == "final" else self._forgotten(key, k, final)
        return values[self._by_name(key)]

    def _forgotten(self, key: Key, k: int, final: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each query's score at its task's best stage, minus its final one."""
        task_of = self.task_of[key]
        recall = self.recall[key][KS.index(k)]
        present = np.unique(task_of)
        earlier = present[present < len(self.tasks) - 1]
        lost = np.zeros_like(final)
        for task in earlier:
            rows = np.flatnonzero(task_of == task)
            best_stage = int(np.nanargmax(recall[:-1, task]))
            best = 100.0 * (self.stored(best_stage, *key, "rank")[rows] <= k)
            # Forgetting leaves out the last task, so the others weigh more in a mean over all.
            lost[rows] = (best - final[rows]) * len(present) / len(earlier)
        return lost
