"""LPI+'s interaction of words with the places of boxes.

Shapes: B batch, P boxes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.method import Setup
from methods.lora import LowRankUpdates

_SHARPNESS = 8  # A box an eighth of the image from the others counts as mostly to that side.


class PlacedUpdates(LowRankUpdates):
    """logit[p] += gain · (Σ over t of unit(word[t]) · direction) · side[p]

    side[p] = tanh(8 (centre[p] - the mean centre under softmax(logits))), in x and y. Being
    bounded, it lets "left" favour the left one of the likely boxes over whatever lies at the edge.
    """

    thread_safe = True
    rescores_boxes = True

    def __init__(self, setup: Setup, rank: int, gain: float) -> None:
        super().__init__(setup, rank)
        self.gain = gain
        self.direction = nn.Parameter(torch.zeros(setup.widths["text"], 2))

    def rescore(self, boxes: Tensor, logits: Tensor, words: Tensor) -> Tensor:
        centres = (boxes[..., :2] + boxes[..., 2:]) / 2
        likely_centre = logits.softmax(1)[:, None] @ centres  # (B, 1, 2)
        sides = torch.tanh(_SHARPNESS * (centres - likely_centre))  # (B, P, 2)
        wanted_side = F.normalize(words, dim=-1).sum(1) @ self.direction  # (B, 2)
        agreement = (sides @ wanted_side[..., None])[..., 0]
        return self.gain * agreement
