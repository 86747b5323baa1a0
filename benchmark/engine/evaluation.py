"""Evaluate one test split after each stage. Only this module knows a query's true task."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmark.data.examples import Example
from benchmark.engine.features import Features
from benchmark.engine.memo import Memo, expert_keys
from benchmark.engine.timing import Timing
from benchmark.method import Expert
from benchmark.routing import Router
from benchmark.settings import Modality
from benchmark.tracks.base import Track

KeyedExperts = Sequence[tuple[str, Expert | None]]  # for each task, with its key in the memo

_KEPT_FOR_TRUE_TASK = ("rank", "iou", "giou")


def _first_occurrences(keys: Sequence[Hashable]) -> Tensor:
    """For the keys a, b, a, c, the rows 0, 1, 0, 3."""
    first_row: dict[Hashable, int] = {}
    return torch.tensor([first_row.setdefault(key, row) for row, key in enumerate(keys)])


class Evaluator:
    """Queries are listed task by task, so each stage evaluates a longer prefix of one list."""

    def __init__(
        self, track: Track, split: str, tasks: Sequence[Sequence[Example]], features: Features
    ) -> None:
        self.track = track
        self.split = split
        self.features = features
        self.queries: dict[Modality, list[Example]] = {}
        self.true_task: dict[Modality, Tensor] = {}  # for each query, its task's stage
        self._first_equal: dict[Modality, Tensor] = {}  # for each, the first with the same input
        self._features: dict[tuple[Modality, Modality], Tensor] = {}  # by modality and tower
        for modality in track.directions:
            by_task = [track.queries(examples, modality) for examples in tasks]
            queries = [query for group in by_task for query in group]
            task_sizes = torch.tensor([len(group) for group in by_task])
            input_keys = [track.input_of(query, modality)[0] for query in queries]
            self.queries[modality] = queries
            self.true_task[modality] = torch.repeat_interleave(task_sizes)
            self._first_equal[modality] = _first_occurrences(input_keys)

    def evaluate(
        self,
        experts: Sequence[Expert | None],
        routers: Mapping[Modality, Router],
        memo: Memo,
        timing: Timing,
    ) -> dict[str, Tensor]:
        """Outcomes by `direction/name`, given the expert of each task so far."""
        stage = len(experts) - 1
        true_tasks = {m: tasks[tasks <= stage] for m, tasks in self.true_task.items()}
        if not len(true_tasks["image"]):
            return {}
        new_queries = int((true_tasks["image"] == stage).sum())

        if routers:
            with timing.measure("route", new_queries):
                routes = {m: self._route(m, routers[m], true_tasks[m]) for m in true_tasks}
        else:  # The latest expert serves every query, whatever its task.
            routes = true_tasks
            experts = [experts[-1]] * len(experts)

        with timing.measure("evaluate", new_queries):
            keys = expert_keys(experts)
            memo.keep_only(set(keys))
            keyed_experts = list(zip(keys, experts, strict=True))
            as_routed = self._rank_queries(routes, keyed_experts, memo)

        # What routing costs is the difference from serving each query with its true task's expert.
        on_true_task = as_routed
        if any(not routes[m].equal(true_tasks[m]) for m in true_tasks):
            with timing.measure("true_task", new_queries):
                on_true_task = self._rank_queries(true_tasks, keyed_experts, memo)

        outcomes: dict[str, Tensor] = {}
        for modality, direction in self.track.directions.items():
            kept = dict(as_routed[modality])
            if routers:
                kept["route"] = routes[modality].int()
            for name in sorted(on_true_task[modality].keys() & _KEPT_FOR_TRUE_TASK):
                kept[f"true_task_{name}"] = on_true_task[modality][name]
            outcomes |= {f"{direction}/{name}": values.cpu() for name, values in kept.items()}
        return outcomes

    def _route(self, modality: Modality, router: Router, true_tasks: Tensor) -> Tensor:
        if router.given_true_task:
            return true_tasks
        features = partial(self._unprompted, modality, len(true_tasks))
        return router.route(self.track.router_input(modality, features))

    def _unprompted(self, modality: Modality, count: int, tower: Modality) -> Tensor:
        """One tower's features of the first queries of a modality."""
        known = self._features.get((modality, tower), torch.empty(0))
        new = self.queries[modality][len(known) : count]
        if new:
            known = torch.cat([known, self.features.for_examples(self.split, tower, new)])
            self._features[modality, tower] = known
        return known[:count]

    def _rank_queries(
        self, routes: dict[Modality, Tensor], experts: KeyedExperts, memo: Memo
    ) -> dict[Modality, dict[str, Tensor]]:
        outputs = {m: self._outputs(m, routes[m], experts, memo) for m in routes}
        return self.track.rank_queries(self.queries, outputs)

    def _outputs(
        self, modality: Modality, routes: Tensor, experts: KeyedExperts, memo: Memo
    ) -> Tensor:
        """Each query's embedding or boxes, from the expert that its route names."""
        outputs = None
        for route in routes.unique().tolist():
            rows = (routes == route).nonzero()[:, 0]
            key, expert = experts[route]
            if expert is None and self.track.outputs_are_features:
                values = self._unprompted(modality, len(routes), modality)[rows]
            else:
                items = self._first_equal[modality][rows]
                compute = partial(self.compute, modality, expert)
                values = memo.values(key, f"{self.split}/{modality}", items, compute)
            if outputs is None:
                outputs = values.new_empty(len(routes), *values.shape[1:])
            outputs[rows] = values
        assert outputs is not None
        return outputs

    def compute(self, modality: Modality, expert: Expert | None, rows: list[int]) -> Tensor:
        """These queries' outputs, afresh."""
        queries = self.queries[modality]
        features = None
        if expert and expert.reads_features:
            features = self._unprompted(modality, max(rows) + 1, modality)[rows]
        inputs: list[Any] = [self.track.input_of(queries[row], modality)[1] for row in rows]
        return self.track.outputs(modality, inputs, expert, features)
