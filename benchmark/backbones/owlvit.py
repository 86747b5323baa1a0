"""OWL-ViT for grounding, on transformers' modules.

Shapes: B batch, P patches (one box each), C width.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_convert
from transformers import OwlViTForObjectDetection

from benchmark.backbones.grounding import TOP_BOXES, GroundingBackbone, Pairs
from benchmark.backbones.huggingface import TransformersBackbone, fold_quick_gelu
from benchmark.backbones.towers import CausalTextTower, Stream, Tokens, Tower
from benchmark.compute.boxes import HIT_OVERLAP, overlaps, unit_corners
from benchmark.method import Expert, Losses

Candidates = tuple[Tensor, Tensor]  # logits (B, P), and corners in 0..1 (B, P, 4)


class _ImageTower(Tower):
    def __init__(self, detector: Any, quiet_slots: bool) -> None:
        self.detector = detector
        self.quiet_slots = quiet_slots
        self.model = detector.owlvit.vision_model
        self.layers = len(self.model.encoder.layers)
        self.width = self.model.config.hidden_size

    def embed(self, inputs: Tensor, inserted: int) -> Stream:
        hidden = self.model.embeddings(inputs, interpolate_pos_encoding=True)
        stream = Stream(self.with_slots(self.model.pre_layernorm(hidden), inserted), inserted)
        return self._quieted(stream) if self.quiet_slots else stream

    def step(self, stream: Stream, layer: int) -> Stream:
        return replace(stream, hidden=self.model.encoder.layers[layer](stream.hidden, stream.mask))

    def patches(self, stream: Stream) -> Tensor:
        """What the box and class heads read, (B, P, C)."""
        hidden = self.model.post_layernorm(self.without_slots(stream))
        patches: Tensor = self.detector.layer_norm(hidden[:, 1:] * hidden[:, :1])
        return patches

    def pool(self, stream: Stream) -> Tensor:
        """The maximum of the boxes' class embeddings. The class token hardly tells tasks apart."""
        return F.normalize(self.detector.class_head.dense0(self.patches(stream)), dim=-1).amax(1)


class _TextTower(CausalTextTower):
    def __init__(self, owlvit: Any, tokenizer: Any) -> None:
        self.model = owlvit.text_model
        self.projection = owlvit.text_projection
        self.layers = len(self.model.encoder.layers)
        self.width = self.projection.in_features
        self.tokenizer = tokenizer
        self.limit = self.model.config.max_position_embeddings

    def token_ids(self, words: str) -> list[int]:
        return list(self.tokenizer.encode(words, verbose=False))

    def embed(self, inputs: Tokens, inserted: int) -> Stream:
        # Inserted slots take no position, which leaves all 16 positions to the words.
        return self._quieted(self.first_stream(self.model.embeddings(inputs.ids), inputs, inserted))

    def step(self, stream: Stream, layer: int) -> Stream:
        return replace(stream, hidden=self.model.encoder.layers[layer](stream.hidden, stream.mask))

    def pool(self, stream: Stream) -> Tensor:
        pooled: Tensor = self.projection(self.model.final_layer_norm(self.end_token(stream)))
        return pooled


class OwlVit(TransformersBackbone, GroundingBackbone):
    """Every patch proposes a box, and the boxes are ranked by logit, without NMS.

    loss = -log Σ softmax(logits)[boxes that hit] + L1 + (1 - GIoU) of the box that overlaps best
    """

    label = "OWL-ViT"
    image: _ImageTower
    model_class = OwlViTForObjectDetection
    vocabulary_files = ("vocab.json", "merges.txt")
    constant_weights = (
        r"owlvit\.(logit_scale|visual_projection\.weight)"  # Detection reads neither.
    )

    def load(self, files: Sequence[Path]) -> None:
        tokenizer = self.load_pretrained(files)
        owlvit = self.model.owlvit
        vision = self.model.config.vision_config
        self.image = _ImageTower(self.model, self.settings.prompts.quiet)
        self.text = _TextTower(owlvit, tokenizer)
        side = self.image_size // vision.patch_size
        self._box_bias = self.model.compute_box_bias(side, side).to(self.runtime.device)
        encoders = [owlvit.vision_model.encoder, owlvit.text_model.encoder]
        fold_quick_gelu(self.image, owlvit.vision_model.encoder)
        fold_quick_gelu(self.text, owlvit.text_model.encoder)
        self.runtime.cast(*encoders, owlvit.vision_model.embeddings)

    def predict(self, pairs: Pairs, expert: Expert | None) -> Candidates:
        streams, pairing = self.run_pairs(pairs, expert)
        patches = self.image.patches(streams["image"])
        centred = (self.model.box_head(patches) + self._box_bias).sigmoid()
        boxes = box_convert(centred, "cxcywh", "xyxy")
        if pairing is not None:
            patches = patches.index_select(0, pairing)
            boxes = boxes.index_select(0, pairing)
        logits, _ = self.model.class_head(patches, self.text.pool(streams["text"])[:, None], None)
        logits = logits[..., 0]
        if expert and expert.rescores_boxes:
            logits = logits + self.rescoring(expert, pairs.tokens, boxes, logits)
        return logits, boxes

    def candidates(self, predictions: Candidates, tokens: Tokens) -> Candidates:
        return predictions

    def targets(self, boxes: Tensor, sizes: Tensor, mirrored: Tensor) -> tuple[Tensor, ...]:
        return unit_corners(boxes, sizes, mirrored), torch.full((len(boxes),), 1 / len(boxes))

    def losses(self, predictions: Candidates, tokens: Tokens, targets: Sequence[Tensor]) -> Losses:
        truth, weight = targets
        logits, boxes = predictions
        iou, giou = overlaps(boxes.detach(), truth[:, None])
        best = giou.argmax(1, keepdim=True)
        hits = (iou >= HIT_OVERLAP).scatter(1, best, True)
        hit_logits = logits.masked_fill(~hits, -torch.inf)
        ranking = logits.logsumexp(1) - hit_logits.logsumexp(1)
        matched = boxes.take_along_dim(best[..., None], dim=1)[:, 0]
        l1_distance = (matched - truth).abs().sum(1)
        _, matched_giou = overlaps(matched, truth)
        box = l1_distance + 1 - matched_giou
        return {"ranking": ranking @ weight, "box": box @ weight}

    def detect(self, predictions: Candidates, tokens: Tokens) -> Tensor:
        logits, boxes = predictions
        found = torch.cat([boxes, logits[..., None]], dim=-1)
        best = logits.argsort(dim=1, descending=True, stable=True)[:, :TOP_BOXES]
        found = found.take_along_dim(best[..., None], dim=1)
        found[..., :4].clamp_(0, 1)
        return F.pad(found, (0, 0, 0, TOP_BOXES - found.shape[1]))
