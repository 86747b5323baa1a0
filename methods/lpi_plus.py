"""LPI+: experts that build on one another, and a low-rank interaction of words with places.

Each task starts from the previous task's expert, and the first from the frozen model itself. So
what tasks share need not be learned afresh, and the experts stay close enough for one's image to
meet another's caption. The router reads the expression as well as the image.

Shapes: B batch, P boxes, T tokens, C text width.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.method import Expert, Method, Setup
from benchmark.settings import Small, Weight
from methods.lora import LowRankUpdates

_SHARPNESS = 8  # A box an eighth of the image from the others counts as mostly to that side.


class PlacedUpdates(LowRankUpdates):
    """logit[p] += gain · (Σ over t of unit(word[t]) · direction) · side[p]

    side[p] = tanh(8 (centre[p] - the mean centre under softmax(logits))), in x and y. Being
    bounded, it lets "left" favour the left one of the likely boxes over whatever lies at the edge.
    """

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


class LpiPlus(Method):
    label = "LPI+"
    ignores = ("prompts", "dataset.related")
    defaults: ClassVar[Mapping[str, Any]] = {"router": "ridge"}

    @dataclass(frozen=True)
    class Options(Method.Options):
        rank: Small = 4  # of each update
        layers: Small = 4  # how many of the towers' last layers are updated
        place_gain: Weight = 1.5  # on the interaction of words with places; 0 removes it
        inherit: bool = True  # whether a task starts from the previous task's expert

    options: Options

    def new_expert(self) -> Expert | None:
        options = self.options
        setup = self.setup
        if options.inherit and self.experts:
            previous = list(self.experts.values())[-1]
            return copy.deepcopy(previous)
        # The backward pass ends at the lowest of these, which makes training cheap.
        last_projections = {
            name: widths
            for name, widths in setup.projections.items()
            if setup.layer_of[name] >= setup.layers - options.layers
        }
        setup = replace(setup, projections=last_projections)
        if setup.has_boxes and options.place_gain:
            return PlacedUpdates(setup, options.rank, options.place_gain)
        return LowRankUpdates(setup, options.rank)
