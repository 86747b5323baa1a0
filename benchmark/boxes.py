"""Overlap of boxes given as corners, pair by pair."""

import torch
from torch import Tensor

HIT_OVERLAP = 0.5
BOX_COLOURS = ("blue", "cyan", "red", "green", "pink")  # of the five best, as in the paper


def overlaps(first: Tensor, second: Tensor, epsilon: float = 1e-12) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of boxes (..., 4) that broadcast against each other."""
    low, high = (first[..., :2], second[..., :2]), (first[..., 2:], second[..., 2:])
    shared = _area(torch.maximum(*low), torch.minimum(*high))
    union = _area(low[0], high[0]) + _area(low[1], high[1]) - shared + epsilon
    hull = _area(torch.minimum(*low), torch.maximum(*high)) + epsilon
    iou = shared / union
    return iou, iou - (hull - union) / hull


def _area(low: Tensor, high: Tensor) -> Tensor:
    width, height = (high - low).clamp(min=0).unbind(-1)
    return width * height
