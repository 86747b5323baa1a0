"""What a method may do with a task's training data, before and after it is trained on."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from benchmark.data.examples import TRAIN, Example, distinct_inputs, tower_input
from benchmark.engine.batches import Batches
from benchmark.engine.features import Features
from benchmark.engine.gradients import Gradients
from benchmark.errors import BenchmarkError
from benchmark.method import EmbeddedPairs, Expert, Method, Unprompted
from benchmark.settings import Modality
from benchmark.tracks.base import Track
from benchmark.tracks.retrieval import number_distinct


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
        device = self._track.backbone.runtime.device
        modalities = self._track.directions
        return {modality: self._distinct_features(modality).to(device) for modality in modalities}

    def pairs(self, expert: Expert | None) -> EmbeddedPairs:
        if self._track.has_boxes:
            raise BenchmarkError("Grounding has no `pairs`. Check `setup.has_boxes` first.")
        runtime = self._track.backbone.runtime
        if expert:
            expert.to(runtime.device)
        images, image_of_text = self._embed_distinct("image", expert)
        texts, row_of_text = self._embed_distinct("text", expert)
        pairs: EmbeddedPairs = runtime.upload(
            EmbeddedPairs(images, texts[row_of_text], image_of_text)
        )
        return pairs

    def _embed_distinct(self, modality: Modality, expert: Expert | None) -> tuple[Tensor, Tensor]:
        """The embeddings of a tower's distinct inputs, and each example's row among them."""
        rows = number_distinct(tower_input(example, modality)[0] for example in self._examples)
        if expert is None:
            return self._distinct_features(modality), rows
        inputs = list(distinct_inputs(self._examples, modality).values())
        features = self._distinct_features(modality) if expert.reads_features else None
        return self._track.outputs(modality, inputs, expert, features), rows

    def _distinct_features(self, modality: Modality) -> Tensor:
        keys = list(distinct_inputs(self._examples, modality))
        return self._features.for_inputs(TRAIN, modality, keys)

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
