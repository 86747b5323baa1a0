"""Overlap of boxes given as corners, pair by pair."""

import torch
from torch import Tensor

HIT_OVERLAP = 0.5


def overlaps(first: Tensor, second: Tensor, epsilon: float = 1e-12) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of boxes (..., 4) that broadcast against each other."""
    first_low, first_high = first[..., :2], first[..., 2:]
    second_low, second_high = second[..., :2], second[..., 2:]
    shared = _area(first_low.maximum(second_low), first_high.minimum(second_high))
    union = _area(first_low, first_high) + _area(second_low, second_high) - shared + epsilon
    hull = _area(first_low.minimum(second_low), first_high.maximum(second_high)) + epsilon
    iou = shared / union
    return iou, iou - (hull - union) / hull


def _area(low: Tensor, high: Tensor) -> Tensor:
    width, height = (high - low).clamp(min=0).unbind(-1)
    return width * height


def unit_corners(boxes: Tensor, sizes: Tensor, mirrored: Tensor) -> Tensor:
    """Corners in 0..1 (B, 4), from (x, y, w, h) boxes in images of (w, h) sizes."""
    corners = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], dim=1)
    corners = (corners / sizes.repeat(1, 2)).clamp(0, 1)
    corners[mirrored, 0::2] = 1 - corners[mirrored, 0::2].flip(1)
    return corners
