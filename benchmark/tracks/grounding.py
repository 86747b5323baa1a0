"""Referring expression comprehension: find the box that an expression describes."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from benchmark.backbones.encoding import images_per_pass
from benchmark.backbones.grounding import GroundingBackbone, Pairs
from benchmark.backbones.towers import Tokens
from benchmark.compute.boxes import HIT_OVERLAP, overlaps, unit_corners
from benchmark.compute.runtime import require_finite
from benchmark.data.examples import Example, Picture, Text
from benchmark.method import Expert, Outputs, Ranking, Step, Unprompted
from benchmark.settings import Modality
from benchmark.tracks.base import Backward, Images, Track, features_for, micro_batches
from benchmark.tracks.ranks import first_hit
from benchmark.utils import progress
from benchmark.utils.prefetch import chunks, prefetched


class GroundingBatch(NamedTuple):
    pairs: Pairs
    targets: tuple[Tensor, ...]  # in the backbone's own form
    truth: Tensor  # (B, 4): the targets' corners in 0..1
    texts: Sequence[Text]  # for a teacher, whose slots may need other tokens

    @property
    def features(self) -> Unprompted:
        return {} if self.pairs.features is None else {"image": self.pairs.features}


class Grounding(Track):
    directions: ClassVar[dict[Modality, str]] = {"image": "box"}
    has_boxes = True
    backbone: GroundingBackbone

    def routed_by(self, modality: Modality) -> tuple[Modality, ...]:
        seen = self.settings.route_by
        return ("image", "text") if seen == "both" else (seen,)

    def training_batch(
        self, examples: Sequence[Example], images: Images, tokens: Tokens, features: Unprompted
    ) -> GroundingBatch:
        pixels, mirrored = images
        texts = [example.text for example in examples]
        pairs = Pairs(pixels, tokens, None, features.get("image"))
        annotated = *_boxes_and_sizes(examples), mirrored
        return GroundingBatch(
            pairs, self.backbone.targets(*annotated), unit_corners(*annotated), texts
        )

    def accumulate(
        self,
        batch: GroundingBatch,
        expert: Expert,
        micro_batch_size: int | None,
        backward: Backward,
    ) -> None:
        backbone = self.backbone
        count = len(batch.truth)
        if micro_batch_size is None:
            micro_batch_size = count if backbone.runtime.on_gpu else backbone.cpu_batch
        parts = micro_batches(batch, count, micro_batch_size)
        for part, texts in zip(parts, chunks(batch.texts, micro_batch_size), strict=True):
            predictions = backbone.predictions(part.pairs, expert)
            losses = backbone.losses(predictions, part.pairs.tokens, part.targets)
            step = partial(self._step, part._replace(texts=texts), predictions)
            backward(losses, step, share=len(texts) / count)

    def _step(self, batch: GroundingBatch, predictions: Any) -> Step:
        backbone = self.backbone

        @torch.no_grad()
        def outputs_of(teacher: Expert | None) -> Outputs:
            tokens = backbone.runtime.upload(backbone.tokens(batch.texts, teacher))
            features = features_for(teacher, batch.pairs.features)
            pairs = batch.pairs._replace(tokens=tokens, features=features)
            return self._outputs(backbone.predictions(pairs, teacher), tokens, batch.truth)

        return Step(self._outputs(predictions, batch.pairs.tokens, batch.truth), outputs_of)

    def _outputs(self, predictions: Any, tokens: Tokens, truth: Tensor) -> Outputs:
        logits, boxes = self.backbone.candidates(predictions, tokens)
        iou, _ = overlaps(boxes.detach(), truth[:, None])
        ranking = Ranking(logits, is_right=iou >= HIT_OVERLAP)
        return Outputs([ranking], logit_scale=1.0, embeddings={}, boxes=boxes)

    def run_through(self, batch: GroundingBatch, expert: Expert) -> None:
        for pairs in micro_batches(batch.pairs, len(batch.truth), images_per_pass(self.backbone)):
            self.backbone.predictions(pairs, expert)

    def queries(self, examples: Sequence[Example], modality: Modality) -> list[Example]:
        return list(examples)

    def input_of(self, query: Example, modality: Modality) -> tuple[Hashable, tuple[Picture, Text]]:
        return (query.picture.digest, query.text), (query.picture, query.text)

    @torch.no_grad()
    def outputs(
        self,
        modality: Modality,
        inputs: Sequence[tuple[Picture, Text]],
        expert: Expert | None,
        features: Tensor | None = None,
    ) -> Tensor:
        backbone = self.backbone
        runtime = self.backbone.runtime
        per_query = features is not None or bool(expert and expert.fused_layers)
        batches = self._batches(inputs, shared=not per_query)

        def prepare(rows: Sequence[int]) -> Pairs:
            pictures = {inputs[row][0].digest: inputs[row][0] for row in rows}
            index_of = {digest: index for index, digest in enumerate(pictures)}
            pixels = backbone.pixels(picture.open() for picture in pictures.values())
            tokens = backbone.tokens([inputs[row][1] for row in rows], expert)
            pairing = None
            if len(pictures) < len(rows):
                pairing = torch.tensor([index_of[inputs[row][0].digest] for row in rows])
            batch_features = None if features is None else features[list(rows)]
            return runtime.pin(Pairs(pixels, tokens, pairing, batch_features))

        found = []
        with progress.bar("Finding boxes", len(inputs)) as advance:
            for pairs in prefetched(prepare, batches, runtime.workers):
                pairs = runtime.upload(pairs)
                found.append(backbone.detect(backbone.predictions(pairs, expert), pairs.tokens))
                advance(len(found[-1]))
        order = torch.tensor([row for rows in batches for row in rows])
        boxes = torch.cat(found).cpu()[order.argsort()]
        require_finite(boxes, "A predicted box")
        return boxes

    def _batches(self, inputs: Sequence[tuple[Picture, Text]], shared: bool) -> list[Sequence[int]]:
        """An image's expressions stay together, and share its pass unless fused into it."""
        rows_of: dict[str, list[int]] = {}
        for row, (picture, _) in enumerate(inputs):
            rows_of.setdefault(picture.digest, []).append(row)
        size = images_per_pass(self.backbone)
        if not shared:
            return chunks([row for rows in rows_of.values() for row in rows], size)
        groups = chunks(list(rows_of.values()), size)
        joined = ([row for rows in group for row in rows] for group in groups)
        return [part for rows in joined for part in chunks(rows, max(4 * size, 16))]

    def mix(self, outputs: Tensor, weights: Tensor) -> Tensor:
        """The experts' boxes in one list, by weight / rank. Their scores have no common scale."""
        boxes_kept = outputs.shape[2]
        ranks = torch.arange(1, boxes_kept + 1)
        is_present = outputs.any(-1)
        priority = (is_present * weights[..., None] / ranks).flatten(1)
        best = priority.argsort(dim=1, descending=True, stable=True)[:, :boxes_kept]
        return outputs.flatten(1, 2).take_along_dim(best[..., None], dim=1)

    def rank_queries(
        self, queries: dict[Modality, list[Example]], outputs: dict[Modality, Tensor]
    ) -> dict[Modality, dict[str, Tensor]]:
        found = outputs["image"]  # (queries, boxes, 5): corners in 0..1, and a score
        truth, sizes = _boxes_and_sizes(queries["image"][: len(found)])
        truth[:, 2:] += truth[:, :2]  # from x, y, width, height to corners
        boxes = found[..., :4] * sizes.repeat(1, 2)[:, None]
        scores = found[..., 4]
        iou, giou = overlaps(boxes, truth[:, None])
        overlap = {"iou": iou, "giou": giou}
        rank = first_hit(overlap[self.settings.eval.overlap])
        kept = {"rank": rank, "score": scores[:, 0], "boxes": boxes, "box_scores": scores}
        return {"image": kept | overlap}


def _boxes_and_sizes(examples: Sequence[Example]) -> tuple[Tensor, Tensor]:
    boxes = torch.tensor([example.box for example in examples], dtype=torch.float32)
    return boxes, torch.tensor([example.picture.size for example in examples], dtype=torch.float32)
