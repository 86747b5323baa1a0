"""Image-text retrieval: images and captions are routed and encoded apart, and meet by cosine."""

import math
import random
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from PIL import Image, ImageOps
from torch import Tensor

from benchmark.backbones.base import RetrievalBackbone
from benchmark.data.examples import Example, Picture
from benchmark.encoding import encode_all
from benchmark.features import item_of
from benchmark.method import Expert, Unprompted
from benchmark.ranks import Gallery, retrieval_ranks
from benchmark.settings import Modality
from benchmark.tracks.base import Backward, Track, micro_batches

_MOST_ON_CPU = 64  # A ViT-B keeps about 80 MB a pair for its backward pass.


class RetrievalBatch(NamedTuple):
    inputs: dict[Modality, Any]
    ignored: Tensor  # (B, B): pairs that are neither the match nor a negative
    features: Unprompted


def contrastive_loss(images: Tensor, texts: Tensor, ignored: Tensor, logit_scale: float) -> Tensor:
    """The symmetric cross-entropy of matching rows."""
    logits = (logit_scale * images @ texts.T).masked_fill(ignored, -torch.inf)
    return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal().mean() / 2


class Retrieval(Track):
    directions: ClassVar[dict[Modality, str]] = {"image": "i2t", "text": "t2i"}
    outputs_are_features = True
    backbone: RetrievalBackbone

    def training_batch(
        self, examples: Sequence[Example], expert: Expert, seed: int, features: Unprompted
    ) -> RetrievalBatch:
        rng = random.Random(seed)
        pixels = self.backbone.pixels(self._augment(e.picture, rng) for e in examples)
        tokens = self.backbone.tokens([example.text for example in examples], expert)
        image_of = _numbers(example.picture.digest for example in examples)
        ignored = (image_of[:, None] == image_of) & self.settings.train.mask_same_image
        return RetrievalBatch(
            {"image": pixels, "text": tokens}, ignored.fill_diagonal_(False), features
        )

    def _augment(self, picture: Picture, rng: random.Random) -> Image.Image:
        train, side = self.settings.train, self.backbone.image_size
        if train.crop is None:
            image = picture.open(side)
        else:
            left, top, right, bottom = _random_crop(picture.size, train.crop, rng)
            image = picture.open(math.ceil(side / min(right - left, bottom - top)))
            width, height = image.size
            box = left * width, top * height, right * width, bottom * height
            image = image.resize((side, side), self.backbone.resample, box)
        return ImageOps.mirror(image) if train.mirror and rng.random() < 0.5 else image

    def accumulate(
        self, batch: RetrievalBatch, expert: Expert, most: int | None, backward: Backward
    ) -> None:
        """A batch too large to hold uses gradient caching: embed it all, then redo each part."""
        backbone, count = self.backbone, len(batch.ignored)
        most = most or (count if backbone.runtime.on_gpu else _MOST_ON_CPU)
        size = most if backbone.runtime.on_gpu else min(most, backbone.cpu_batch)
        parts = {
            m: micro_batches((inputs, batch.features.get(m)), count, size)
            for m, inputs in batch.inputs.items()
        }

        def encode(modality: Modality, part: tuple[Any, Tensor | None]) -> Tensor:
            return backbone.encode(modality, part[0], expert, part[1])

        # If the parts are redone, an expert's dropout must draw the same masks again.
        device = backbone.runtime.device
        gpus = [device] if backbone.runtime.on_gpu else []
        with (
            torch.set_grad_enabled(count <= most),
            torch.random.fork_rng(gpus, enabled=count > most),
        ):
            embedded = {m: torch.cat([encode(m, p) for p in parts[m]]) for m in parts}
        images, texts = (embeddings.requires_grad_() for embeddings in embedded.values())
        backward(
            {"contrastive": contrastive_loss(images, texts, batch.ignored, backbone.logit_scale)}
        )
        if count > most:
            for modality, embeddings in embedded.items():
                assert embeddings.grad is not None
                for part, gradient in zip(
                    parts[modality], embeddings.grad.split(size), strict=True
                ):
                    if (again := encode(modality, part)).requires_grad:  # A tower may be unused.
                        torch.autograd.backward(again, gradient)

    def queries(self, examples: Sequence[Example], modality: Modality) -> list[Example]:
        if modality == "text":
            return list(examples)
        return list({example.picture.id: example for example in examples}.values())

    def input_of(self, query: Example, modality: Modality) -> tuple[Hashable, Any]:
        return item_of(query, modality)

    def outputs(
        self,
        modality: Modality,
        inputs: Sequence[Any],
        expert: Expert | None,
        features: Tensor | None = None,
    ) -> Tensor:
        return encode_all(self.backbone, modality, inputs, expert, features)

    def judge(
        self, queries: dict[Modality, list[Example]], outputs: dict[Modality, Tensor]
    ) -> dict[Modality, dict[str, Tensor]]:
        by_content = self.settings.eval.match == "content"
        captions = queries["text"]
        if by_content:
            text_keys = [" ".join(caption.text.words.casefold().split()) for caption in captions]
            image_keys = [query.picture.digest for query in queries["image"]]
        else:
            text_keys = [caption.text.words for caption in captions]
            image_keys = [query.picture.id for query in queries["image"]]
        gallery = Gallery(
            image_of_text=_numbers(caption.picture.id for caption in captions),
            text_group=_numbers(text_keys),
            image_group=_numbers(image_keys),
        )
        embeddings = self.backbone.runtime.upload(outputs)
        images, texts = retrieval_ranks(
            embeddings["image"], embeddings["text"], gallery, by_content
        )
        return {"image": images._asdict(), "text": texts._asdict()}


def _numbers(keys: Iterable[str]) -> Tensor:
    """Number the distinct keys in order of appearance."""
    numbers: dict[str, int] = {}
    return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys])


def _random_crop(
    size: tuple[int, int], least_area: float, rng: random.Random
) -> tuple[float, float, float, float]:
    """Corners in 0..1 of a crop with an aspect ratio from 3:4 to 4:3.

    torchvision's version draws from the global generator, which loader threads cannot share.
    """
    shape = size[0] / size[1]
    for _ in range(10):
        area, ratio = rng.uniform(least_area, 1), (4 / 3) ** rng.uniform(-1, 1)
        width, height = math.sqrt(area * ratio / shape), math.sqrt(area / ratio * shape)
        if width <= 1 and height <= 1:
            left, top = rng.uniform(0, 1 - width), rng.uniform(0, 1 - height)
            return left, top, left + width, top + height
    return 0, 0, 1, 1
