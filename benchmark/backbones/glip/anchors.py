"""GLIP's anchors, and boxes from them. Its boxes include their last pixel.

Shapes: B batch, A anchors, T tokens.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from benchmark.backbones.glip.head import Predictions
from benchmark.compute.boxes import overlaps

STRIDES = (8, 16, 32, 64, 128)

_MOST_GROWTH = math.log(62.5)
_LEAST_PROBABILITY = 0.05
_CANDIDATES_PER_LEVEL = 1000
_SUPPRESSION_OVERLAP = 0.6


class Anchors(NamedTuple):
    boxes: Tensor  # (A, 4), by level, row and column
    counts: tuple[int, ...]  # of each level

    @classmethod
    def tile(cls, first_anchors: Sequence[Tensor], sides: Sequence[int]) -> Anchors:
        levels = []
        for first, side, stride in zip(first_anchors, sides, STRIDES, strict=True):
            steps = torch.arange(side) * stride
            levels.append(first + torch.cartesian_prod(steps, steps).flip(1).repeat(1, 2))
        return cls(torch.cat(levels), tuple(map(len, levels)))


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def inclusive_iou(first: Tensor, second: Tensor) -> Tensor:
    first, second = (torch.cat([box[..., :2], box[..., 2:] + 1], dim=-1) for box in (first, second))
    return overlaps(first, second)[0]


def decode(deltas: Tensor, anchors: Tensor) -> Tensor:
    """Corners, from the head's shifts and log scales relative to each anchor."""
    sizes = anchors[..., 2:] - anchors[..., :2] + 1
    centre = centres(anchors) + sizes * deltas[..., :2] / 10
    reach = (sizes * (deltas[..., 2:] / 5).clamp(max=_MOST_GROWTH).exp() - 1) / 2
    return torch.cat([centre - reach, centre + reach], dim=-1)


def mean_over(tokens: Tensor, values: Tensor) -> Tensor:
    """(B, A): the mean of values (B, A, T) over the chosen tokens (B, T)."""
    shares = tokens / tokens.sum(1, keepdim=True).clamp(min=1)
    return (values @ shares[..., None])[..., 0]


def best_boxes(
    predictions: Predictions, positive: Tensor, anchors: Anchors, side: int, count: int
) -> Tensor:
    """(B, count, 5): corners in pixels and a score, for the tokens (B, T) that name the target.

    Greedy suppression needs only `count` rounds, and each serves the whole batch.
    """
    probability = mean_over(positive, predictions.logits.sigmoid())
    scores = (probability * predictions.centerness.sigmoid()).sqrt()
    scores *= probability > _LEAST_PROBABILITY
    for level in scores.split(anchors.counts, dim=1):
        surplus = level.shape[1] - _CANDIDATES_PER_LEVEL
        if surplus > 0:
            level.scatter_(1, level.topk(surplus, largest=False, sorted=False).indices, 0)
    boxes = decode(predictions.deltas, anchors.boxes).clamp(0, side - 1)
    found = []
    for _ in range(count):
        score, best = scores.max(1, keepdim=True)
        box = boxes.take_along_dim(best[..., None], dim=1)
        found.append(torch.cat([box[:, 0], score], dim=1) * (score > 0))
        scores = scores.scatter(1, best, 0) * (inclusive_iou(boxes, box) <= _SUPPRESSION_OVERLAP)
    return torch.stack(found, dim=1)
