"""GLIP's feature pyramid, P3 to P7. Attribute names are the checkpoint's."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CHANNELS = 256
_DROP_RATE = 0.3


class FeaturePyramid(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fpn_inner2, self.fpn_inner3, self.fpn_inner4 = (
            nn.Conv2d(width, CHANNELS, 1) for width in (192, 384, 768)
        )
        self.fpn_layer2, self.fpn_layer3, self.fpn_layer4 = (
            nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1) for _ in range(3)
        )
        self.top_blocks = nn.ModuleDict(
            {name: nn.Conv2d(CHANNELS, CHANNELS, 3, stride=2, padding=1) for name in ("p6", "p7")}
        )

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Five levels (B, 256, H, W) from Swin's three maps (B, H, W, C)."""
        c3, c4, c5 = (stage.permute(0, 3, 1, 2) for stage in maps)
        m5 = self.fpn_inner4(c5)
        m4 = self.fpn_inner3(c4) + F.interpolate(m5, size=c4.shape[2:])
        m3 = self.fpn_inner2(c3) + F.interpolate(m4, size=c3.shape[2:])
        p3 = self.fpn_layer2(self._drop_blocks(m3))
        p4 = self.fpn_layer3(self._drop_blocks(m4))
        return [p3, p4, *self._top(m5)]

    def coarsest(self, c5: Tensor) -> Tensor:
        """P7 alone, which needs none of the finer levels."""
        return self._top(self.fpn_inner4(c5.permute(0, 3, 1, 2)))[-1]

    def _top(self, m5: Tensor) -> list[Tensor]:
        p5 = self.fpn_layer4(m5)
        p6 = self.top_blocks["p6"](p5)
        return [p5, p6, self.top_blocks["p7"](p6.relu())]

    def _drop_blocks(self, x: Tensor) -> Tensor:
        """DropBlock with 3x3 blocks, the same in all channels."""
        if not self.training:
            return x
        seeds = torch.rand(len(x), 1, *x.shape[2:], device=x.device) < _DROP_RATE / 9
        kept = 1 - F.max_pool2d(seeds.float(), 3, stride=1, padding=1)
        return x * (kept / kept.mean()).to(x.dtype)
