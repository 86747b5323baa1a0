"""What a method may do with a task's training data, before and after it is trained on."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from benchmark.data.examples import TRAIN, Example, tower_input
from benchmark.engine.batches import Batches
from benchmark.engine.features import Features
from benchmark.engine.gradients import Gradients
from benchmark.method import Expert, Method, Unprompted
from benchmark.tracks.base import Track


def training_batches(
    track: Track, examples: Sequence[Example], expert: Expert, features: Features
) -> Batches:
    """With the examples' unprompted features, if the expert reads them."""
    modalities = track.directions if expert.reads_features else ()
    tables = {modality: features.for_examples(TRAIN, modality, examples) for modality in modalities}
    return Batches(track, examples, tables)


class OwnData:
    """The `TaskData` of one task. It holds no replayed example."""

    def __init__(
        self,
        track: Track,
        method: Method,
        task: str,
        examples: Sequence[Example],
        features: Features,
    ) -> None:
        self._track = track
        self._method = method
        self._task = task
        self._examples = examples
        self._features = features

    def features(self) -> Unprompted:
        features = {}
        for modality in self._track.directions:
            distinct = {tower_input(e, modality)[0]: e for e in self._examples}
            rows = self._features.for_examples(TRAIN, modality, list(distinct.values()))
            features[modality] = rows.to(self._track.backbone.runtime.device)
        return features

    def gradients(self) -> Iterator[dict[str, Tensor]]:
        expert = self._method.experts[self._task]
        assert expert is not None
        gradients = Gradients(self._track, self._method, self._task, expert)
        scale = gradients.scaler.get_scale()
        for batch in self._epoch(expert):
            with torch.enable_grad():
                gradients.of_tracks_loss(batch)
            found = {n: p.grad for n, p in expert.named_parameters() if p.grad is not None}
            expert.zero_grad()
            if scale == 1:
                yield found
            elif all(gradient.isfinite().all() for gradient in found.values()):  # fp16 overflows.
                yield {name: gradient / scale for name, gradient in found.items()}

    @torch.no_grad()
    def run_through(self, expert: Expert) -> None:
        expert.to(self._track.backbone.runtime.device)
        for batch in self._epoch(expert):
            self._track.run_through(batch, expert)

    def _epoch(self, expert: Expert) -> Iterator[Any]:
        batches = training_batches(self._track, self._examples, expert, self._features)
        return batches.load(batches.rows_of(0), batches.seed_of(0), expert)
