"""Evaluate one test split after each stage. Only this module knows a query's true task."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmark.data.examples import Example
from benchmark.features import Features
from benchmark.memo import Memo, expert_keys
from benchmark.method import Expert
from benchmark.routing import Router
from benchmark.settings import Modality
from benchmark.timing import Timing
from benchmark.tracks.base import Track

KeyedExperts = Sequence[tuple[str, Expert | None]]  # for each task, with its key in the memo

_KEPT_FOR_TRUE_TASK = ("rank", "iou", "giou")


class Evaluator:
    """Queries are listed task by task, so each stage evaluates a longer prefix of one list."""

    def __init__(
        self, track: Track, split: str, tasks: Sequence[Sequence[Example]], features: Features
    ) -> None:
        self.track, self.split, self.features = track, split, features
        self.queries: dict[Modality, list[Example]] = {}
        self.true_task: dict[Modality, Tensor] = {}
        self._first_equal: dict[Modality, Tensor] = {}
        self._features: dict[tuple[Modality, Modality], Tensor] = {}
        for modality in track.directions:
            groups = [track.queries(examples, modality) for examples in tasks]
            queries = self.queries[modality] = [query for group in groups for query in group]
            self.true_task[modality] = torch.repeat_interleave(torch.tensor(list(map(len, groups))))
            first: dict[Hashable, int] = {}
            keys = (track.input_of(query, modality)[0] for query in queries)
            self._first_equal[modality] = torch.tensor(
                list(map(first.setdefault, keys, range(len(queries))))
            )

    def evaluate(
        self,
        experts: Sequence[Expert | None],
        routers: Mapping[Modality, Router],
        memo: Memo,
        timing: Timing,
    ) -> dict[str, Tensor]:
        """Outcomes by `direction/name`, given what serves each task so far."""
        stage = len(experts) - 1
        truth = {m: tasks[tasks <= stage] for m, tasks in self.true_task.items()}
        if not len(truth["image"]):
            return {}
        arrived = int((truth["image"] == stage).sum())
        if routers:
            with timing.measure("route", arrived):
                routes = {m: self._route(m, routers[m], truth[m]) for m in truth}
        else:  # The latest expert serves every query, whatever its task.
            routes, experts = truth, [experts[-1]] * len(experts)
        with timing.measure("evaluate", arrived):
            keys = expert_keys(experts)
            memo.keep_only(set(keys))
            keyed = list(zip(keys, experts, strict=True))
            routed = on_true_task = self._judge(routes, keyed, memo)
        if any(not routes[m].equal(truth[m]) for m in truth):
            with timing.measure("true_task", arrived):
                on_true_task = self._judge(truth, keyed, memo)
        outcomes: dict[str, Tensor] = {}
        for modality, direction in self.track.directions.items():
            kept = routed[modality] | ({"route": routes[modality].int()} if routers else {})
            for name in sorted(on_true_task[modality].keys() & _KEPT_FOR_TRUE_TASK):
                kept[f"true_task_{name}"] = on_true_task[modality][name]
            outcomes |= {f"{direction}/{name}": values.cpu() for name, values in kept.items()}
        return outcomes

    def _route(self, modality: Modality, router: Router, truth: Tensor) -> Tensor:
        if router.given_true_task:
            return truth
        features = partial(self._unprompted, modality, len(truth))
        return router.route(self.track.router_input(modality, features))

    def _unprompted(self, modality: Modality, count: int, tower: Modality) -> Tensor:
        """One tower's features of the first queries of a modality."""
        known = self._features.get((modality, tower), torch.empty(0))
        if new := self.queries[modality][len(known) : count]:
            known = torch.cat([known, self.features.of(self.split, tower, new)])
            self._features[modality, tower] = known
        return known[:count]

    def _judge(
        self, routes: dict[Modality, Tensor], experts: KeyedExperts, memo: Memo
    ) -> dict[Modality, dict[str, Tensor]]:
        outputs = {m: self._outputs(m, routes[m], experts, memo) for m in routes}
        return self.track.judge(self.queries, outputs)

    def _outputs(
        self, modality: Modality, routes: Tensor, experts: KeyedExperts, memo: Memo
    ) -> Tensor:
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
        queries, features = self.queries[modality], None
        if expert and expert.reads_features:
            features = self._unprompted(modality, max(rows) + 1, modality)[rows]
        inputs: list[Any] = [self.track.input_of(queries[row], modality)[1] for row in rows]
        return self.track.outputs(modality, inputs, expert, features)
