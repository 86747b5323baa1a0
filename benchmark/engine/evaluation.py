"""Evaluate one test split after each stage. Only this module uses a query's true task."""

import torch
from torch import Tensor

from benchmark.engine.query_set import Learned, QuerySet
from benchmark.engine.serving import main_routes
from benchmark.engine.timing import Timing
from benchmark.runs.queries import example_rows
from benchmark.settings import Modality
from benchmark.utils import progress

_EXAMPLE_IMAGES = 3
_KEPT_FOR_TRUE_TASK = ("rank", "iou", "giou")


class Evaluator:
    def __init__(self, test_set: QuerySet, task_count: int) -> None:
        self.test_set = test_set
        self.track = test_set.track
        self.last_stage = task_count - 1
        self.stale_index = torch.empty(0)
        """Each image's embedding as it was in its own task's stage, for `eval.stale_index`."""

    def evaluate(self, learned: Learned, timing: Timing) -> dict[str, Tensor]:
        """Outcomes by `direction/name`."""
        outcomes = self._learned_tasks(learned, timing)
        if self.track.settings.eval.transfer:
            outcomes |= self._future_tasks(learned, timing)
        return outcomes

    def _rows(self, first_task: int, last_task: int) -> dict[Modality, range]:
        """Where these tasks' queries are listed."""
        return {
            modality: range(int((tasks < first_task).sum()), int((tasks <= last_task).sum()))
            for modality, tasks in self.test_set.true_task.items()
        }

    def _learned_tasks(self, learned: Learned, timing: Timing) -> dict[str, Tensor]:
        test_set = self.test_set
        rows = self._rows(0, learned.stage)
        if not rows["image"]:
            return {}
        new_rows = self._rows(learned.stage, learned.stage)["image"]
        true_tasks = {m: test_set.true_task[m][: len(own)] for m, own in rows.items()}

        def outputs_for(routes: dict[Modality, Tensor]) -> dict[Modality, Tensor]:
            return {m: test_set.outputs(m, own, routes[m], learned) for m, own in rows.items()}

        routes = dict(true_tasks)
        if learned.routers:
            with timing.measure("route", len(new_rows)):
                for modality, router in learned.routers.items():
                    if not router.given_true_task:
                        routes[modality] = test_set.routes(modality, rows[modality], learned)
        with timing.measure("evaluate", len(new_rows)):
            outputs = outputs_for(routes)
            as_routed = self.track.rank_queries(test_set.queries, outputs)
            if learned.stage == self.last_stage and not self.track.has_boxes:
                as_routed["text"] |= self._examples(outputs)
            if self.track.settings.eval.stale_index and not self.track.has_boxes:
                as_routed["text"] |= self._search_stale_index(outputs, new_rows, learned.stage)

        # What routing costs is the difference from serving each query with its true task's expert.
        on_true_task = as_routed
        if any(not routes[m].equal(true_tasks[m]) for m in rows):
            with timing.measure("true_task", len(new_rows)):
                on_true_task = self.track.rank_queries(test_set.queries, outputs_for(true_tasks))

        outcomes: dict[str, Tensor] = {}
        for modality, direction in self.track.directions.items():
            kept = dict(as_routed[modality])
            if learned.routers:
                kept["route"] = main_routes(routes[modality]).int()
            for name in sorted(on_true_task[modality].keys() & _KEPT_FOR_TRUE_TASK):
                kept[f"true_task_{name}"] = on_true_task[modality][name]
            outcomes |= {f"{direction}/{name}": values.cpu() for name, values in kept.items()}
        return outcomes

    def _examples(self, outputs: dict[Modality, Tensor]) -> dict[str, Tensor]:
        """The best images of a few captions, for the report's figure."""
        rows = torch.tensor(example_rows(self.test_set.queries["text"]))
        scores = outputs["text"][rows] @ outputs["image"].T
        best = scores.argsort(dim=1, descending=True, stable=True)[:, :_EXAMPLE_IMAGES]
        return {"example_rows": rows, "example_images": best}

    def _search_stale_index(
        self, outputs: dict[Modality, Tensor], new_rows: range, stage: int
    ) -> dict[str, Tensor]:
        """Add the stage's own images to the index. The last stage searches it with all texts."""
        if len(self.stale_index) < new_rows.start:
            if stage == self.last_stage:
                progress.note("The stale index was lost with resume/, so that measure is empty.")
            return {}
        earlier = self.stale_index[: new_rows.start]
        self.stale_index = torch.cat([earlier, outputs["image"][new_rows.start :]])
        if stage < self.last_stage:
            return {}
        stale: dict[Modality, Tensor] = {"image": self.stale_index, "text": outputs["text"]}
        return {"stale_rank": self.track.rank_queries(self.test_set.queries, stale)["text"]["rank"]}

    def _future_tasks(self, learned: Learned, timing: Timing) -> dict[str, Tensor]:
        """Each is ranked within its own items."""
        by_task = []
        for task in range(learned.stage + 1, self.last_stage + 1):
            rows = self._rows(task, task)
            if rows["image"]:
                with timing.measure("transfer", len(rows["image"])):
                    by_task.append(self.test_set.ranks_among_themselves(rows, learned))
        if not by_task:
            return {}
        return {
            f"{direction}/transfer_rank": torch.cat([ranks[modality] for ranks in by_task])
            for modality, direction in self.track.directions.items()
        }


def retention(test_set: QuerySet, learned: Learned, timing: Timing) -> dict[str, Tensor]:
    """Outcomes on a set that is never trained on."""
    rows = {modality: range(len(queries)) for modality, queries in test_set.queries.items()}
    with timing.measure("retention", len(rows["image"])):
        ranks = test_set.ranks_among_themselves(rows, learned)
    return {f"{name}/retention_rank": ranks[m] for m, name in test_set.track.directions.items()}
