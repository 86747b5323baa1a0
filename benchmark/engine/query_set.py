"""The queries of one test set, with their routes and outputs."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmark.data.examples import Example
from benchmark.engine.features import Features
from benchmark.engine.memo import Memo, expert_keys
from benchmark.engine.serving import checked_routes, serve
from benchmark.method import Expert
from benchmark.routing import NO_TASK, Router
from benchmark.settings import Modality
from benchmark.tracks.base import Track


class Learned:
    """All that serves queries after a stage."""

    def __init__(
        self, experts: Sequence[Expert | None], routers: Mapping[Modality, Router], memo: Memo
    ) -> None:
        """`experts` has one for each task so far."""
        self.stage = len(experts) - 1
        self.routers = routers
        self.memo = memo
        if not routers:  # The latest expert serves every query, whatever its task.
            experts = [experts[-1]] * len(experts)
        routes = [*range(len(experts)), NO_TASK]
        self.experts = dict(zip(routes, [*experts, None], strict=True))
        self.keys = dict(zip(routes, expert_keys([*experts, None]), strict=True))
        memo.keep_only(set(self.keys.values()))


def _first_occurrences(keys: Sequence[Hashable]) -> Tensor:
    """For the keys a, b, a, c, the rows 0, 1, 0, 3."""
    first_row: dict[Hashable, int] = {}
    return torch.tensor([first_row.setdefault(key, row) for row, key in enumerate(keys)])


class QuerySet:
    """Queries are listed task by task, so each stage evaluates a longer prefix of one list."""

    def __init__(
        self,
        track: Track,
        name: str,
        split: str,
        tasks: Sequence[Sequence[Example]],
        features: Features,
    ) -> None:
        """`name` tells its outputs from other sets'. `split` is where `features` has its items."""
        self.track = track
        self.name = name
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

    def routes(self, modality: Modality, rows: range, learned: Learned) -> Tensor:
        """Without looking at the true task. A control that needs it gets the frozen model."""
        router = learned.routers.get(modality)
        if router is None or router.given_true_task:
            return torch.full((len(rows),), NO_TASK if router else learned.stage)
        features = self.track.router_input(modality, partial(self._unprompted, modality, rows.stop))
        return checked_routes(router, features[rows.start :])

    def outputs(self, modality: Modality, rows: range, routes: Tensor, learned: Learned) -> Tensor:
        """These queries' embeddings or boxes, from the experts that their routes name."""

        def outputs_of(route: int, among_rows: Tensor) -> Tensor:
            expert = learned.experts[route]
            chosen = rows.start + among_rows
            if expert is None and self.track.outputs_are_features:
                features = self._unprompted(modality, rows.stop, modality)[chosen]
                return self.track.frozen_outputs(modality, features, learned.experts[learned.stage])
            items = self._first_equal[modality][chosen]
            compute = partial(self.compute, modality, expert)
            group = f"{self.name}/{modality}"
            return learned.memo.values(learned.keys[route], group, items, compute)

        return serve(self.track, routes, outputs_of)

    def ranks_among_themselves(
        self, rows: Mapping[Modality, range], learned: Learned
    ) -> dict[Modality, Tensor]:
        """The ranks of these queries, as routed, in a gallery of their own."""
        queries = {m: self.queries[m][own.start : own.stop] for m, own in rows.items()}
        outputs = {
            m: self.outputs(m, own, self.routes(m, own, learned), learned)
            for m, own in rows.items()
        }
        ranked = self.track.rank_queries(queries, outputs)
        return {modality: outcomes["rank"].cpu() for modality, outcomes in ranked.items()}

    def compute(self, modality: Modality, expert: Expert | None, rows: list[int]) -> Tensor:
        """These queries' outputs, afresh."""
        queries = self.queries[modality]
        features = None
        if expert and expert.reads_features:
            features = self._unprompted(modality, max(rows) + 1, modality)[rows]
        inputs: list[Any] = [self.track.input_of(queries[row], modality)[1] for row in rows]
        return self.track.outputs(modality, inputs, expert, features)

    def _unprompted(self, modality: Modality, count: int, tower: Modality) -> Tensor:
        """One tower's features of the first queries of a modality."""
        known = self._features.get((modality, tower), torch.empty(0))
        new = self.queries[modality][len(known) : count]
        if new:
            known = torch.cat([known, self.features.for_examples(self.split, tower, new)])
            self._features[modality, tower] = known
        return known[:count]
