"""GLIP-T(A) as a grounding backbone."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import torch
from PIL import Image
from torch import Tensor

from benchmark.backbones.glip import atss
from benchmark.backbones.glip.anchors import STRIDES, Anchors, best_boxes, decode, mean_over
from benchmark.backbones.glip.bert import BertTower, valid_tokens
from benchmark.backbones.glip.checkpoint import GlipModules, load_modules
from benchmark.backbones.glip.geometry import Geometry
from benchmark.backbones.glip.head import Predictions
from benchmark.backbones.glip.swin import SwinTower
from benchmark.backbones.grounding import TOP_BOXES, GroundingBackbone, Pairs
from benchmark.backbones.towers import Tokens
from benchmark.backbones.weights import hub_files, model_files
from benchmark.errors import BenchmarkError
from benchmark.method import Expert, Losses
from benchmark.settings import Settings

_WEIGHTS_FILE = "glip_a_tiny_o365.pth"
_VOCABULARY_FILE = "vocab.txt"
_PAPER_SIZE = 448
_LEAST_SIZE = 256  # Below it Swin's last map is a single window.


class Glip(GroundingBackbone):
    label = "GLIP-T(A)"
    model: GlipModules
    mean = (0.485, 0.456, 0.406)
    std = (0.229, 0.224, 0.225)
    resample = Image.Resampling.BILINEAR
    cpu_batch = 2
    layer_weights: ClassVar = {  # Swin's name, or BERT's, or both
        "qkv": r"attn\.qkv\.weight",
        "query": r"self\.query\.weight",
        "key": r"self\.key\.weight",
        "value": r"self\.value\.weight",
        "attention_output": r"(attn\.proj|attention\.output\.dense)\.weight",
        "mlp_norm": r"norm2\.weight",
        "mlp_in": r"(mlp\.0|intermediate\.dense)\.weight",
        "mlp_out": r"(mlp\.3|\d\.output\.dense)\.weight",
    }
    repeated_blocks = r"swin\.features\.[1357]\.\d+|head\.dyhead_tower\.\d+"
    constant_weights = r"first_anchors\.\d|head\.log_scale"

    @classmethod
    def locate(cls, settings: Settings) -> list[Path]:
        weights = model_files(settings.weights, str(settings.model.architecture), [_WEIGHTS_FILE])
        tokenizer = str(settings.model.tokenizer)
        if Path(tokenizer).exists():
            return weights + model_files(tokenizer, "", [_VOCABULARY_FILE])
        return weights + hub_files(tokenizer, [_VOCABULARY_FILE], "--model.tokenizer")

    def load(self, files: Sequence[Path]) -> None:
        self.image_size = self.settings.model.image_size or _PAPER_SIZE
        if self.image_size < _LEAST_SIZE or self.image_size % 32:
            raise BenchmarkError(
                f"GLIP's --model.image_size is a multiple of 32 from {_LEAST_SIZE}."
            )
        model = self.model = load_modules(files[0])
        model.swin.fit_windows(self.image_size)
        self.image = SwinTower(model.swin, model.pyramid, self.runtime)
        self.text = BertTower(model.bert, files[1], self.settings.model.annotated_spans)
        sides = [math.ceil(self.image_size / stride) for stride in STRIDES]
        self._host_anchors = Anchors.tile([first.detach() for first in model.first_anchors], sides)
        self.anchors, self._geometry = self.runtime.upload(
            (self._host_anchors, Geometry.for_pyramid(sides))
        )
        branches = [block.DyConv for block in model.head.dyhead_tower]
        self.runtime.cast(model.swin, model.bert, model.pyramid, *branches)
        for convolutional in (model.swin.features[0], model.pyramid):
            convolutional.to(memory_format=torch.channels_last)

    def predict(self, pairs: Pairs, expert: Expert | None) -> Predictions:
        streams, pairing = self.run_pairs(pairs, expert)
        with self.runtime.autocast():
            levels = self.model.pyramid(streams["image"].maps)
            cells = self.model.head.tower(levels, self._geometry)
        words = self.text.without_slots(streams["text"])
        predictions: Predictions = self.model.head(cells, self._geometry.sides, words, pairing)
        if not (expert and expert.rescores_boxes):
            return predictions
        logits, boxes = self.candidates(predictions, pairs.tokens)
        added = self.rescoring(expert, pairs.tokens, boxes, logits)
        return predictions._replace(logits=predictions.logits + added[..., None])

    def candidates(self, predictions: Predictions, tokens: Tokens) -> tuple[Tensor, Tensor]:
        assert tokens.positive is not None
        boxes = decode(predictions.deltas, self.anchors.boxes) / self.image_size
        return mean_over(tokens.positive, predictions.logits), boxes

    def targets(self, boxes: Tensor, sizes: Tensor, mirrored: Tensor) -> atss.Matches:
        # GLIP's corners include the box's last pixel.
        corners = torch.cat([boxes[:, :2], boxes[:, :2] + (boxes[:, 2:] - 1).clamp(min=0)], dim=1)
        limits = sizes.repeat(1, 2)
        corners = corners.clamp(min=0).minimum(limits - 1) * (self.image_size / limits)
        corners[mirrored, 0::2] = self.image_size - 1 - corners[mirrored, 0::2].flip(1)
        return atss.match(corners, self._host_anchors)

    def losses(self, predictions: Predictions, tokens: Tokens, targets: Sequence[Tensor]) -> Losses:
        matches = atss.Matches(*targets)
        assert tokens.positive is not None
        return atss.detection_losses(
            predictions,
            matches,
            tokens.positive,
            valid_tokens(tokens),
            self.anchors.boxes,
        )

    def detect(self, predictions: Predictions, tokens: Tokens) -> Tensor:
        assert tokens.positive is not None
        found = best_boxes(predictions, tokens.positive, self.anchors, self.image_size, TOP_BOXES)
        found[..., :4] /= self.image_size
        return found
