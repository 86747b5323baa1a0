"""ATSS matching, and GLIP's three detection losses.

Shapes: B batch, A anchors, M candidate anchors, T tokens.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from benchmark.backbones.glip.anchors import Anchors, centres, decode, inclusive_iou
from benchmark.backbones.glip.head import Predictions
from benchmark.compute.boxes import overlaps

_NEAREST_PER_LEVEL = 9
_LEAST_INSET = 0.01


class Matches(NamedTuple):
    truth: Tensor  # (B, 4)
    candidates: Tensor  # (B, M): anchors' indices
    positive: Tensor  # (B, M): 0 or 1
    centerness: Tensor  # (B, M)
    per_positive: Tensor  # (B,): one over the whole batch's positives
    box_weights: Tensor  # (B, M): centerness, summing to one over the whole batch


def match(truth: Tensor, anchors: Anchors) -> Matches:
    """An anchor is positive if it is near the true box, overlaps it well, and lies inside it."""
    distances = (centres(anchors.boxes) - centres(truth)[:, None]).square().sum(-1)
    nearest = []
    start = 0
    for level in distances.split(anchors.counts, dim=1):
        count = min(_NEAREST_PER_LEVEL, level.shape[1])
        nearest.append(start + level.topk(count, largest=False).indices)
        start += level.shape[1]
    candidates = torch.cat(nearest, dim=1)
    boxes = anchors.boxes[candidates]
    iou = inclusive_iou(boxes, truth[:, None])
    before = centres(boxes) - truth[:, None, :2]
    after = truth[:, None, 2:] - centres(boxes)
    near = torch.minimum(before, after)
    far = torch.maximum(before, after)
    positive = iou >= iou.mean(1, keepdim=True) + iou.std(1, keepdim=True)
    positive &= near.amin(-1) > _LEAST_INSET
    centerness = torch.where(positive, (near / far).prod(-1).sqrt(), 0)
    per_positive = (1 / positive.sum().clamp(min=1)).repeat(len(truth))
    box_weights = centerness / centerness.sum().clamp(min=1e-12)
    return Matches(truth, candidates, positive.float(), centerness, per_positive, box_weights)


def detection_losses(
    predictions: Predictions, matches: Matches, named: Tensor, valid: Tensor, anchors: Tensor
) -> dict[str, Tensor]:
    """`named` (B, T) marks the tokens that name the target, and `valid` all but the padding."""
    on_target = torch.zeros_like(predictions.centerness).scatter(
        1, matches.candidates, matches.positive
    )
    focal = sigmoid_focal_loss(predictions.logits, on_target[..., None] * named[:, None], 0.25, 2)

    deltas = predictions.deltas.take_along_dim(matches.candidates[..., None], dim=1)
    low, high = decode(deltas, anchors[matches.candidates]).chunk(2, dim=-1)
    boxes = torch.cat([low, torch.maximum(low, high)], dim=-1)
    giou = overlaps(boxes, matches.truth[:, None], epsilon=1e-7)[1]

    centerness = F.binary_cross_entropy_with_logits(
        predictions.centerness.gather(1, matches.candidates), matches.centerness, reduction="none"
    )
    return {
        "token": (focal.sum(1) * valid).sum(1) @ matches.per_positive,
        "box": 2 * ((1 - giou) * matches.box_weights).sum(),
        "centerness": (centerness * matches.positive).sum(1) @ matches.per_positive,
    }
