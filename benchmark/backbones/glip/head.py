"""GLIP's dynamic head. Attribute names are the checkpoint's.

Shapes: B batch, C channels, A anchors (the cells of all levels in order), T tokens.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.backbones.glip.dynamic_block import DynamicBlock
from benchmark.backbones.glip.geometry import Geometry
from benchmark.backbones.glip.pyramid import CHANNELS

_LOGIT_LIMIT = 50_000


def as_cells(levels: Sequence[Tensor]) -> Tensor:
    """(A, B, C) from maps (B, C, H, W)."""
    return torch.cat([level.flatten(2).permute(2, 0, 1) for level in levels]).contiguous()


class Predictions(NamedTuple):
    logits: Tensor  # (B, A, T)
    deltas: Tensor  # (B, A, 4)
    centerness: Tensor  # (B, A), a logit


class Head(nn.Module):
    def __init__(self, text_width: int, levels: int) -> None:
        super().__init__()
        self.dyhead_tower: Any = nn.ModuleList(DynamicBlock() for _ in range(6))
        self.bbox_pred = nn.Conv2d(CHANNELS, 4, 1)
        self.centerness = nn.Conv2d(CHANNELS, 1, 1)
        self.dot_product_projection_text = nn.Linear(text_width, CHANNELS)
        self.log_scale = nn.Parameter(torch.empty(1))
        self.bias0 = nn.Parameter(torch.empty(1))
        self.bias_lang = nn.Parameter(torch.empty(text_width))
        self.scales: Any = nn.ModuleList(
            nn.ParameterDict({"scale": nn.Parameter(torch.empty(1))}) for _ in range(levels)
        )

    def tower(self, levels: Sequence[Tensor], geometry: Geometry) -> Tensor:
        """(B, A, C): the part that never sees the text."""
        cells = as_cells(levels)
        with torch.autocast(cells.device.type, enabled=False):
            for block in self.dyhead_tower:
                cells = block(cells, geometry)
        return cells.transpose(0, 1).contiguous().float()

    def forward(
        self, cells: Tensor, sides: Sequence[int], tokens: Tensor, pairing: Tensor | None
    ) -> Predictions:
        scales = [s["scale"].expand(side**2) for s, side in zip(self.scales, sides, strict=True)]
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
