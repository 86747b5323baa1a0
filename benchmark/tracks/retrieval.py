"""Image-text retrieval: images and captions are routed and encoded apart, and meet by cosine."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmark.backbones.encoding import encode_all, images_per_pass
from benchmark.backbones.retrieval import RetrievalBackbone
from benchmark.backbones.towers import Tokens
from benchmark.compute.lanes import map_in_lanes
from benchmark.data.examples import Example, Text, text_key, tower_input
from benchmark.method import Expert, Outputs, Ranking, Step, Unprompted
from benchmark.settings import Modality
from benchmark.tracks.backward import backward_in_lanes, backward_in_turn
from benchmark.tracks.base import Backward, Images, Track, features_for, micro_batches
from benchmark.tracks.ranks import Gallery, retrieval_ranks

_CPU_MICRO_BATCH = 64  # A ViT-B keeps about 80 MB a pair for its backward pass.


Part = tuple[Modality, Any, Tensor | None]  # a tower, some of its inputs, and their features


class RetrievalBatch(NamedTuple):
    inputs: dict[Modality, Any]
    same_image: Tensor  # (B, B): whether text j was written for image i
    ignored: Tensor  # (B, B): pairs that are neither the match nor a negative
    features: Unprompted
    texts: Sequence[Text]  # for a teacher, whose slots may need other tokens


def contrastive_loss(images: Tensor, texts: Tensor, ignored: Tensor, logit_scale: float) -> Tensor:
    """The symmetric cross-entropy of matching rows.

    An ignored pair gets a logit of -inf, so it must never get any weight as a target.
    """
    logits_per_image = (logit_scale * images @ texts.T).masked_fill(ignored, -torch.inf)
    logits_per_text = logits_per_image.T
    labels = torch.arange(len(images), device=images.device)
    image_loss = F.cross_entropy(logits_per_image, labels)
    text_loss = F.cross_entropy(logits_per_text, labels)
    return (image_loss + text_loss) / 2


class Retrieval(Track):
    directions: ClassVar[dict[Modality, str]] = {"image": "i2t", "text": "t2i"}
    outputs_are_features = True
    backbone: RetrievalBackbone

    def training_batch(
        self, examples: Sequence[Example], images: Images, tokens: Tokens, features: Unprompted
    ) -> RetrievalBatch:
        pixels, _ = images
        texts = [example.text for example in examples]
        inputs: dict[Modality, Any] = {"image": pixels, "text": tokens}
        image_ids = number_distinct(example.picture.digest for example in examples)
        same_image = image_ids[:, None] == image_ids
        ignored = same_image & self.settings.train.mask_same_image
        ignored.fill_diagonal_(False)
        return RetrievalBatch(inputs, same_image, ignored, features, texts)

    def accumulate(
        self,
        batch: RetrievalBatch,
        expert: Expert,
        micro_batch_size: int | None,
        backward: Backward,
    ) -> None:
        """The batch is embedded in parts, and the loss gives each embedding's gradient.

        Each part then carries its gradient on to the expert. If the batch is too large to hold,
        the parts are embedded without a graph at first, and again for this: gradient caching.
        """
        backbone = self.backbone
        on_gpu = backbone.runtime.on_gpu
        count = len(batch.ignored)
        if micro_batch_size is None:
            micro_batch_size = count if on_gpu else _CPU_MICRO_BATCH
        fits = count <= micro_batch_size
        part_size = micro_batch_size
        # Small parts suit a CPU's cache, unless each one gives a gradient for the whole backbone.
        if not (on_gpu or expert.backbone_weights()):
            part_size = min(micro_batch_size, backbone.cpu_batch)
        parts = _parts(batch, part_size)
        has_room_for_lanes = fits or 2 * part_size <= micro_batch_size
        in_lanes = has_room_for_lanes and backbone.can_use_lanes(expert)
        map_passes = map_in_lanes if in_lanes else map
        encode = partial(self._encode, expert)

        # If the parts are embedded again, an expert's dropout must draw the same masks.
        rewound = nullcontext if fits else backbone.runtime.same_draws_again
        with torch.set_grad_enabled(fits), rewound():
            outputs = list(map_passes(encode, parts))
        embeddings = [output.detach().requires_grad_() for output in outputs]
        images, texts = torch.cat(embeddings).split(count)
        loss = contrastive_loss(images, texts, batch.ignored, backbone.logit_scale)
        with rewound():
            backward({"contrastive": loss}, partial(self._step, batch, images, texts, part_size), 1)

        def output_of_part(index: int) -> Tensor:
            return outputs[index] if fits else encode(parts[index])

        gradients = [embedding.grad for embedding in embeddings]
        if in_lanes:
            backward_in_lanes(output_of_part, gradients, expert)
        else:
            backward_in_turn(output_of_part, gradients)

    def _encode(self, expert: Expert | None, part: Part) -> Tensor:
        modality, inputs, features = part
        return self.backbone.encode(modality, inputs, expert, features_for(expert, features))

    def _step(self, batch: RetrievalBatch, images: Tensor, texts: Tensor, part_size: int) -> Step:
        backbone = self.backbone

        @torch.no_grad()
        def outputs_of(teacher: Expert | None) -> Outputs:
            tokens = backbone.runtime.upload(backbone.tokens(batch.texts, teacher))
            parts = _parts(batch._replace(inputs=batch.inputs | {"text": tokens}), part_size)
            embeddings = torch.cat([self._encode(teacher, part) for part in parts])
            teachers_images, teachers_texts = embeddings.chunk(2)
            return self._outputs(teachers_images, teachers_texts, batch.same_image)

        return Step(self._outputs(images, texts, batch.same_image), outputs_of)

    def _outputs(self, images: Tensor, texts: Tensor, same_image: Tensor) -> Outputs:
        cosines = images @ texts.T
        rankings = [Ranking(cosines, same_image), Ranking(cosines.T, same_image)]
        embeddings: dict[Modality, Tensor] = {"image": images, "text": texts}
        return Outputs(rankings, self.backbone.logit_scale, embeddings, boxes=None)

    def run_through(self, batch: RetrievalBatch, expert: Expert) -> None:
        for part in _parts(batch, images_per_pass(self.backbone)):
            self._encode(expert, part)

    def queries(self, examples: Sequence[Example], modality: Modality) -> list[Example]:
        if modality == "text":
            return list(examples)
        return list({example.picture.id: example for example in examples}.values())

    def input_of(self, query: Example, modality: Modality) -> tuple[Hashable, Any]:
        return tower_input(query, modality)

    def outputs(
        self,
        modality: Modality,
        inputs: Sequence[Any],
        expert: Expert | None,
        features: Tensor | None = None,
    ) -> Tensor:
        return encode_all(self.backbone, modality, inputs, expert, features)

    def mix(self, outputs: Tensor, weights: Tensor) -> Tensor:
        """The weighted mean of the embeddings, at unit length."""
        return F.normalize((weights[..., None] * outputs).sum(1), dim=1)

    def rank_queries(
        self, queries: dict[Modality, list[Example]], outputs: dict[Modality, Tensor]
    ) -> dict[Modality, dict[str, Tensor]]:
        by_content = self.settings.eval.match == "content"
        captions = queries["text"]
        if by_content:
            text_keys = [text_key(caption.text.words) for caption in captions]
            image_keys = [query.picture.digest for query in queries["image"]]
        else:
            text_keys = [caption.text.words for caption in captions]
            image_keys = [query.picture.id for query in queries["image"]]
        gallery = Gallery(
            image_of_text=number_distinct(caption.picture.id for caption in captions),
            text_group=number_distinct(text_keys),
            image_group=number_distinct(image_keys),
        )
        embeddings = self.backbone.runtime.upload(outputs)
        images, texts = retrieval_ranks(
            embeddings["image"], embeddings["text"], gallery, by_content
        )
        return {"image": images._asdict(), "text": texts._asdict()}


def _parts(batch: RetrievalBatch, size: int) -> list[Part]:
    """The images first, and then the texts."""
    count = len(batch.ignored)
    return [
        (modality, *part)
        for modality, inputs in batch.inputs.items()
        for part in micro_batches((inputs, batch.features.get(modality)), count, size)
    ]


def number_distinct(keys: Iterable[str]) -> Tensor:
    """Number the distinct keys in order of appearance."""
    numbers: dict[str, int] = {}
    return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys])
