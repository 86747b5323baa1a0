"""GLIP's dynamic head. Attribute names are the checkpoint's.

Shapes: B batch, C channels, A anchors (the cells of all levels in order), T tokens.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.backbones.glip.deform import Sampling, deform_conv, read_flat
from benchmark.backbones.glip.pyramid import CHANNELS

_LOGIT_LIMIT = 50_000


class Geometry(NamedTuple):
    """How the three branches of a block sample the pyramid."""

    coarser: Sampling
    same: Sampling
    finer: Sampling

    @classmethod
    def for_pyramid(cls, sides: Sequence[int]) -> "Geometry":
        starts = itertools.accumulate((side * side for side in sides), initial=0)
        levels = list(zip(sides, starts, strict=False))

        def sampling(read: list[tuple[int, int]], stride: int) -> Sampling:
            return Sampling.join(
                [Sampling.of_map(side, side, stride, start) for side, start in read]
            )

        return cls(sampling(levels[1:], 1), sampling(levels, 1), sampling(levels[:-1], 2))


def as_cells(levels: Sequence[Tensor]) -> Tensor:
    """(B, A, C) from maps (B, C, H, W)."""
    return torch.cat([level.flatten(2).mT for level in levels], dim=1)


def _mean(level: Tensor) -> Tensor:
    """(B, C). Taken with channels last, so that its gradient has the maps' own layout."""
    return level.permute(0, 2, 3, 1).mean((1, 2))


class _Branch(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Linear(9 * CHANNELS, CHANNELS)
        self.bn = nn.GroupNorm(16, CHANNELS)

    def forward(
        self,
        cells: Tensor,
        sampling: Sampling,
        fields: Sequence[tuple[Tensor, Tensor]],
        sides: Sequence[int],
    ) -> list[Tensor]:
        """A map for each of `sides`, steered by the offsets and mask of the matching field."""
        counts = [side * side for side in sides]
        sized = list(zip(fields, counts, strict=True))
        offsets = torch.cat([read_flat(planes, count) for (planes, _), count in sized], dim=1)
        mask = torch.cat([read_flat(planes, count) for (_, planes), count in sized], dim=1)
        output = deform_conv(cells, sampling, offsets, mask, self.conv.weight, self.conv.bias)
        return [
            self.bn(part.unflatten(1, (side, side)).contiguous().permute(0, 3, 1, 2))
            for part, side in zip(output.split(counts, dim=1), sides, strict=True)
        ]


class _DynamicRelu(nn.Module):
    """max(a₁x + b₁, a₂x + b₂), with the four coefficients of each channel computed from x."""

    def __init__(self) -> None:
        super().__init__()
        squeezed = CHANNELS // 4
        self.fc = nn.Sequential(
            nn.Linear(CHANNELS, squeezed), nn.ReLU(), nn.Linear(squeezed, 4 * CHANNELS)
        )

    def forward(self, x: Tensor) -> Tensor:
        coefficients = F.hardsigmoid(self.fc(_mean(x))) - 0.5
        a1, b1, a2, b2 = coefficients[..., None, None].to(x.dtype).chunk(4, dim=1)
        excess = torch.addcmul(b1 - b2, x, 1 + 2 * (a1 - a2))  # Its gradient is cheaper than max's.
        return torch.addcmul(b2, x, 2 * a2) + excess.relu()


class _Block(nn.Module):
    """Each level is the gated mean of deformable convolutions of itself and its two neighbours."""

    def __init__(self) -> None:
        super().__init__()
        self.DyConv = nn.ModuleList(_Branch() for _ in Geometry._fields)
        self.AttnConv = nn.Sequential(
            nn.Unflatten(1, (CHANNELS, 1, 1)), nn.Conv2d(CHANNELS, 1, 1), nn.ReLU()
        )
        self.relu = _DynamicRelu()
        self.offset = nn.Conv2d(CHANNELS, 27, 3, padding=1)

    def forward(self, levels: Sequence[Tensor], geometry: Geometry) -> list[Tensor]:
        cells = as_cells(levels)
        sides = [level.shape[-1] for level in levels]
        predicted = (self.offset(level).float().contiguous() for level in levels)
        fields = [(planes[:, :18], planes[:, 18:].sigmoid()) for planes in predicted]
        coarser = self.DyConv[0](cells, geometry.coarser, fields[:-1], sides[1:])
        same = self.DyConv[1](cells, geometry.same, fields, sides)
        finer = self.DyConv[2](cells, geometry.finer, fields[1:], sides[1:])
        outputs = []
        for level, side in enumerate(sides):
            branches = [same[level]]
            if level > 0:
                branches.append(finer[level - 1])
            if level < len(coarser):
                enlarged = F.interpolate(
                    coarser[level], size=(side, side), mode="bilinear", align_corners=True
                )
                branches.append(enlarged)
            gates = [
                F.hardsigmoid(self.AttnConv(_mean(branch))) / len(branches) for branch in branches
            ]
            mean = branches[0] * gates[0]
            for branch, gate in zip(branches[1:], gates[1:], strict=True):
                mean = torch.addcmul(mean, branch, gate)
            outputs.append(self.relu(mean))
        return outputs


class Predictions(NamedTuple):
    logits: Tensor  # (B, A, T)
    deltas: Tensor  # (B, A, 4)
    centerness: Tensor  # (B, A), a logit


class Head(nn.Module):
    def __init__(self, text_width: int, levels: int) -> None:
        super().__init__()
        self.dyhead_tower = nn.ModuleList(_Block() for _ in range(6))
        self.bbox_pred = nn.Conv2d(CHANNELS, 4, 1)
        self.centerness = nn.Conv2d(CHANNELS, 1, 1)
        self.dot_product_projection_text = nn.Linear(text_width, CHANNELS)
        self.log_scale = nn.Parameter(torch.empty(1))
        self.bias0 = nn.Parameter(torch.empty(1))
        self.bias_lang = nn.Parameter(torch.empty(text_width))
        self.scales: Any = nn.ModuleList(
            nn.ParameterDict({"scale": nn.Parameter(torch.empty(1))}) for _ in range(levels)
        )

    def tower(self, levels: Sequence[Tensor], geometry: Geometry) -> Sequence[Tensor]:
        """The part that never sees the text."""
        for block in self.dyhead_tower:
            levels = block(levels, geometry)
        return levels

    def forward(
        self, levels: Sequence[Tensor], tokens: Tensor, pairing: Tensor | None
    ) -> Predictions:
        cells = as_cells(levels).float()
        scales = [
            s["scale"].expand(level.shape[-1] ** 2)
            for s, level in zip(self.scales, levels, strict=True)
        ]
        deltas = _pointwise(self.bbox_pred, cells) * torch.cat(scales)[:, None]
        centerness = _pointwise(self.centerness, cells)[..., 0]
        if pairing is not None:
            cells, deltas, centerness = (
                x.index_select(0, pairing) for x in (cells, deltas, centerness)
            )
        unit = F.normalize(tokens, dim=-1)
        queries = self.dot_product_projection_text(unit / 2) / self.log_scale.exp()
        token_bias = unit @ self.bias_lang + self.bias0
        logits = torch.baddbmm(token_bias[:, None], cells, queries.mT)
        return Predictions(logits.clamp(-_LOGIT_LIMIT, _LOGIT_LIMIT), deltas, centerness)


def _pointwise(conv: nn.Conv2d, cells: Tensor) -> Tensor:
    return F.linear(cells, conv.weight.flatten(1), conv.bias)
