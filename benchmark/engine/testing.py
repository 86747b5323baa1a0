"""All evaluation of a run: its test splits after every stage, and retention after the last."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmark.data.dataset import Dataset
from benchmark.data.examples import Example
from benchmark.engine.evaluation import Evaluator, retention
from benchmark.engine.features import Features
from benchmark.engine.learner import Learner
from benchmark.engine.memo import Memo
from benchmark.engine.query_set import Learned, QuerySet
from benchmark.engine.run_data import RunData
from benchmark.engine.timing import Timing
from benchmark.runs.queries import found_thumbnail, thumbnail
from benchmark.runs.recall import Key, RecallTables
from benchmark.runs.results import RETENTION, Outcomes
from benchmark.tracks.base import Track


class Testing:
    def __init__(
        self, track: Track, data: RunData, features_of: Callable[[Dataset], Features]
    ) -> None:
        self.track = track
        self.tasks = data.tasks.tasks
        self.memo = Memo({})
        self.evaluators = {}
        features = features_of(data.tasks)
        for split in data.tasks.test_splits:
            by_task = [data.tasks.splits[split].get(task, []) for task in self.tasks]
            test_set = QuerySet(track, split, split, by_task, features)
            self.evaluators[split] = Evaluator(test_set, len(self.tasks))
        self.retention_sets = []
        for name, dataset in data.retention.items():
            for split, examples in dataset.splits.items():
                shown = name if len(dataset.splits) == 1 else f"{name} {split}"
                by_task = list(examples.values())
                self.retention_sets.append(
                    QuerySet(track, f"{RETENTION}/{shown}", split, by_task, features_of(dataset))
                )

    def queries(self) -> dict[Key, list[Example]]:
        return {
            (split, direction): evaluator.test_set.queries[modality]
            for split, evaluator in self.evaluators.items()
            for modality, direction in self.track.directions.items()
        }

    def empty_tables(self) -> RecallTables:
        task_of = {
            (split, direction): evaluator.test_set.true_task[modality].numpy()
            for split, evaluator in self.evaluators.items()
            for modality, direction in self.track.directions.items()
        }
        return RecallTables(self.tasks, task_of)

    def evaluate(self, learner: Learner, stage: int, timing: Timing) -> Outcomes:
        experts = [learner.method.expert(task) for task in self.tasks[: stage + 1]]
        learned = Learned(experts, learner.routers, self.memo)
        by_set = {split: e.evaluate(learned, timing) for split, e in self.evaluators.items()}
        if stage == len(self.tasks) - 1:
            by_set |= {own.name: retention(own, learned, timing) for own in self.retention_sets}
        return {
            f"{test_set}/{name}": rows.numpy()
            for test_set, outcomes in by_set.items()
            for name, rows in outcomes.items()
        }

    def found_thumbnails(self, outcomes: Outcomes) -> Iterator[tuple[str, bytes]]:
        """Names and contents, of the images that were found for the example captions."""
        for split, evaluator in self.evaluators.items():
            images = evaluator.test_set.queries["image"]
            for row in np.unique(outcomes.get(f"{split}/t2i/example_images", [])).tolist():
                yield found_thumbnail(split, row), thumbnail(images[row].picture)

    def state(self) -> dict[str, Any]:
        """What one stage hands to the next."""
        indexes = {split: evaluator.stale_index for split, evaluator in self.evaluators.items()}
        return {"memo": self.memo.state, "stale_index": indexes}

    def restore(self, state: dict[str, Any]) -> None:
        self.memo = Memo(state["memo"])
        for split, index in state.get("stale_index", {}).items():
            self.evaluators[split].stale_index = index
