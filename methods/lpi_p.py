"""LPI-P: LPI-M with a low-rank fusion of the image and text slots before each deep layer.

Shapes: B batch, L layers, N slots, C width, R rank.
"""

from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.method import Expert, Setup
from benchmark.settings import Modality, Small
from methods.lpi_m import LowRankPrompts, LpiM

_MIX = 0.1  # the share of the other tower in the fused slots, as in the paper


class LowRankMap(nn.Module):
    """An affine map a layer, whose last row is the bias.

    K[l, p, q] = mean over r of depth[l, r] · source[p, r] · target[q, r]
    """

    def __init__(self, layers: int, source: int, target: int, options: LpiP.Options) -> None:
        super().__init__()

        def factor(rows: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(rows, options.fusion_rank).uniform_(-0.5, 0.5))

        self.depth = factor(layers)
        self.source = factor(source + 1)
        self.target = factor(target)
        if options.fusion_start == "released":
            nn.init.normal_(self.depth)
            nn.init.normal_(self.source)
            nn.init.uniform_(self.target)
        if options.start == "near_zero":
            nn.init.zeros_(self.target)

    def forward(self, x: Tensor, layer: int) -> Tensor:
        rank = self.depth.shape[1]
        weight, bias = self.source[:-1], self.source[-1]
        mixes = (x @ weight + bias) * (self.depth[layer] / rank)
        return F.linear(mixes, self.target)


class FusedPrompts(LowRankPrompts):
    """Two forms of fusion.

    published: slots ← LayerNorm(0.9 slots + 0.1 map(other)), which suits post-norm layers
    residual:  slots ← slots + 0.1 scale · map(LayerNorm(other)), which keeps the stream's size
    """

    thread_safe = True

    def __init__(self, setup: Setup, options: LpiP.Options) -> None:
        super().__init__(setup, options.rank, options.start)
        self.fused_layers = range(1, setup.depth)
        self.residual = options.fusion == "residual"
        image = setup.widths["image"]
        text = setup.widths["text"]
        self.into = nn.ModuleDict(
            {
                "image": LowRankMap(setup.layers, text, image, options),
                "text": LowRankMap(setup.layers, image, text, options),
            }
        )
        self.norm = nn.ModuleDict({"image": nn.LayerNorm(image), "text": nn.LayerNorm(text)})

    def fuse(
        self, layer: int, modality: Modality, slots: Tensor, other: Tensor, scale: float
    ) -> Tensor:
        if self.residual:
            other_modality = "text" if modality == "image" else "image"
            message = self.into[modality](self.norm[other_modality](other.float()), layer)
            return slots.add(message, alpha=_MIX * scale)
        message = self.into[modality](other.float(), layer)
        mixed = slots.float().lerp(message, _MIX)
        normalised: Tensor = self.norm[modality](mixed)
        return normalised


class LpiP(LpiM):
    label = "LPI-P"
    ignores = LpiM.ignores  # A subclass does not inherit these.

    @dataclass(frozen=True)
    class Options(LpiM.Options):
        # Which formula: see `FusedPrompts`. "published" is the one that the paper prints.
        fusion: Literal["residual", "published", "none"] = "residual"
        fusion_rank: Small = 4
        # "released": the initial values that the released code really draws, not those it intends
        fusion_start: Literal["uniform", "released"] = "uniform"

    options: Options

    @classmethod
    def ignored_options(cls, options: Any) -> list[str]:
        of_fusion = ["fusion_rank", "fusion_start"] if options.fusion == "none" else []
        return super().ignored_options(options) + of_fusion

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        if options.fusion == "none":
            self.label = self.label.replace("LPI-P", "LPI")

    def new_expert(self) -> Expert:
        if self.options.fusion == "none":
            return super().new_expert()
        return FusedPrompts(self.setup, self.options)
