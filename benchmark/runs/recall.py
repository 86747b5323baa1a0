"""Recall, summary and routing tables, derived from a run's per-query outcomes."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmark.errors import BenchmarkError
from benchmark.runs.metrics import backward_transfer, mean_of_present, summarise, transfer
from benchmark.runs.results import COLUMNS, RETENTION, Outcomes, Results, outcomes_file
from benchmark.utils.csv_text import csv_lines, csv_text

KS = (1, 5, 10)
DIRECTIONS = {"box": "grounding", "i2t": "image to text", "t2i": "text to image"}

Key = tuple[str, str]  # split, direction
Percentages = NDArray[np.float64]


class SummaryRow(NamedTuple):
    split: str
    direction: str
    k: int
    final: float
    average: float
    forgetting: float
    pooled: float = math.nan
    routing_cost: float = math.nan
    backward_transfer: float = math.nan
    transfer: float = math.nan
    stale_index: float = math.nan
    retention: float = math.nan

    @classmethod
    def from_recall(cls, key: Key, k: int, recall: Percentages) -> SummaryRow:
        """The columns that follow from recall[stage, task] alone."""
        return cls(*key, k, *summarise(recall), backward_transfer=backward_transfer(recall))


class RetentionRow(NamedTuple):
    set: str
    direction: str
    k: int
    recall: float
    queries: int


class RecallTables:
    """Grows by a stage at a time, so that a run never reads its earlier stages again."""

    def __init__(self, tasks: Sequence[str], task_of: Mapping[Key, NDArray[np.int64]]) -> None:
        """`task_of` gives the stage of each query's task, in the order of the outcomes' rows."""
        self.tasks = tasks
        self.task_of = task_of
        self.stages = 0
        shape = len(KS), len(tasks), len(tasks)
        # Both are [k, stage, task], and NaN before a task's stage or where it has no query.
        self.recall = {key: np.full(shape, np.nan) for key in task_of}
        self.true_task_recall = {key: np.full(shape, np.nan) for key in task_of}
        # Likewise, but NaN from a task's stage on, and unless `eval.transfer` is set.
        self.untrained_recall = {key: np.full(shape, np.nan) for key in task_of}
        self.retention: list[RetentionRow] = []
        self._stale_ranks: dict[Key, NDArray[Any]] = {}
        self._last_ranks: dict[Key, NDArray[Any]] = {}
        self._recall_lines: dict[Key, list[str]] = defaultdict(list)
        self._routing_lines: dict[Key, list[str]] = defaultdict(list)
        self._unwritten: list[tuple[Key, int, Percentages | None]] = []

    @classmethod
    def from_results(cls, results: Results) -> RecallTables:
        tables = cls(results.tasks, results.task_of)
        tables.add_stored(results)
        return tables

    def add_stored(self, results: Results) -> None:
        for stage in range(len(results.tasks)):
            try:
                self.add_stage(results.outcomes(stage))
            except (KeyError, ValueError) as error:
                path = results.folder / outcomes_file(stage)
                raise BenchmarkError(f"{path} is damaged: it does not fit the queries.") from error

    def add_stage(self, outcomes: Outcomes) -> None:
        stage = self.stages
        self.stages += 1
        self._add_retention(outcomes)
        for key, task_of in self.task_of.items():
            self._add_untrained(key, stage, outcomes)
            true_tasks = task_of[task_of <= stage]
            if not len(true_tasks):
                continue
            prefix = "/".join(key)
            ranks = self._last_ranks[key] = outcomes[f"{prefix}/rank"]
            true_task_ranks = outcomes[f"{prefix}/true_task_rank"]
            for row, k in enumerate(KS):
                self.recall[key][row, stage] = self._by_task(ranks <= k, true_tasks)
                ideal = self._by_task(true_task_ranks <= k, true_tasks)
                self.true_task_recall[key][row, stage] = ideal
            if f"{prefix}/stale_rank" in outcomes:
                self._stale_ranks[key] = outcomes[f"{prefix}/stale_rank"]
            routes = outcomes.get(f"{prefix}/route")
            accuracy = None if routes is None else self._by_task(routes == true_tasks, true_tasks)
            self._unwritten.append((key, stage, accuracy))

    def _add_untrained(self, key: Key, stage: int, outcomes: Outcomes) -> None:
        ranks = outcomes.get("/".join([*key, "transfer_rank"]))
        if ranks is not None:
            future_tasks = self.task_of[key][self.task_of[key] > stage]
            ranks = ranks[: len(future_tasks)]  # An unfinished run lists only the tasks it reached.
            for row, k in enumerate(KS):
                self.untrained_recall[key][row, stage] = self._by_task(ranks <= k, future_tasks)

    def _add_retention(self, outcomes: Outcomes) -> None:
        for name, ranks in outcomes.items():
            if name.startswith(f"{RETENTION}/"):
                _, test_set, direction, _ = name.split("/")
                for k in KS:
                    recall = 100 * float(np.mean(ranks <= k))
                    self.retention.append(RetentionRow(test_set, direction, k, recall, len(ranks)))

    def _by_task(self, hits: NDArray[np.bool_], true_tasks: NDArray[np.int64]) -> Percentages:
        """The percentage of hits in each task, or NaN where it has no query."""
        sizes = np.bincount(true_tasks, minlength=len(self.tasks))
        totals = np.bincount(true_tasks, 100.0 * hits, len(self.tasks))
        means: Percentages = np.full(len(self.tasks), np.nan)
        np.divide(totals, sizes, out=means, where=sizes > 0)
        return means

    def summary(self) -> list[SummaryRow]:
        evaluated = [key for key in self.task_of if key in self._last_ranks]
        return [self._summary_row(key, k) for key in evaluated for k in KS]

    def _summary_row(self, key: Key, k: int) -> SummaryRow:
        so_far = KS.index(k), slice(self.stages), slice(self.stages)
        row = SummaryRow.from_recall(key, k, self.recall[key][so_far])
        stale_index = math.nan
        if key in self._stale_ranks:
            hits = self._stale_ranks[key] <= k
            stale_index = mean_of_present(self._by_task(hits, self.task_of[key]))
        retained = [r.recall for r in self.retention if (r.direction, r.k) == (row.direction, k)]
        return row._replace(
            pooled=100 * float(np.mean(self._last_ranks[key] <= k)),
            routing_cost=summarise(self.true_task_recall[key][so_far]).final - row.final,
            transfer=transfer(self.untrained_recall[key][so_far]),
            stale_index=stale_index,
            retention=mean_of_present(np.array(retained)),
        )

    def files(self) -> dict[str, str]:
        """The text of each CSV file, by its name."""
        while self._unwritten:
            self._write_lines(*self._unwritten.pop(0))
        texts = {"summary.csv": csv_text(SummaryRow._fields, self.summary())}
        if self.retention:
            texts["retention.csv"] = csv_text(RetentionRow._fields, self.retention)
        for name, lines in (
            ("recall.csv", self._recall_lines),
            ("routing.csv", self._routing_lines),
        ):
            body = "".join(chunk for key in self.task_of for chunk in lines[key])
            texts[name] = csv_text(list(COLUMNS[name]), []) + body
        return texts

    def _write_lines(self, key: Key, stage: int, accuracy: Percentages | None) -> None:
        split, direction = key
        modality = "text" if direction == "t2i" else "image"
        sizes = np.bincount(self.task_of[key])[: stage + 1].tolist()
        recalls = self.recall[key][:, stage].T.tolist()
        recall_rows = []
        routing_rows = []
        for task, size in enumerate(sizes):
            if not size:
                continue
            name = self.tasks[task]
            for k, recall in zip(KS, recalls[task], strict=True):
                recall_rows.append((split, direction, stage, name, k, recall, size))
            if accuracy is not None:
                routing_rows.append((split, modality, stage, name, float(accuracy[task]), size))
        self._recall_lines[key].append(csv_lines(recall_rows))
        self._routing_lines[key].append(csv_lines(routing_rows))


def summary_rows(results: Results) -> list[SummaryRow]:
    return RecallTables.from_results(results).summary()
