"""GLIP's image tower: torchvision's Swin-T, then a feature pyramid. Maps have channels last."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import swin_t

from benchmark.backbones.glip.pyramid import FeaturePyramid
from benchmark.backbones.glip.windows import WindowAttention
from benchmark.backbones.towers import Stream, Tower
from benchmark.compute.runtime import Runtime
from benchmark.errors import BenchmarkError

_DEPTHS = (2, 2, 6, 2)
_BLOCKS = [(stage, block) for stage, depth in enumerate(_DEPTHS) for block in range(depth)]
# Rows and columns of each stage's top-left corner. Each holds 16 x 96 numbers.
_CORNERS = ((4, 4), (2, 4), (2, 2), (1, 2))


class Swin(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features: Any = swin_t().features
        self.norms = nn.ModuleDict({str(stage): nn.LayerNorm(96 * 2**stage) for stage in (1, 2, 3)})

    def fit_windows(self, image_size: int) -> None:
        for stage, number in _BLOCKS:
            block = self.features[2 * stage + 1][number]
            block.attn = WindowAttention(block.attn, side=image_size // (4 * 2**stage))


class SwinTower(Tower):
    layers = len(_BLOCKS)
    width = 96
    start_tokens = 0

    def __init__(self, swin: Swin, pyramid: FeaturePyramid, runtime: Runtime) -> None:
        self.swin = swin
        self.pyramid = pyramid
        self.runtime = runtime

    def embed(self, inputs: Tensor, inserted: int) -> Stream:
        if inserted:
            raise BenchmarkError(
                "Swin's windows have no place for inserted tokens. "
                "Use --prompts.image overlay and --prompts.keep_patches false."
            )
        return Stream(self.swin.features[0](inputs.flip(1)).float())  # GLIP takes B, G, R.

    def step(self, stream: Stream, layer: int) -> Stream:
        stage, block = _BLOCKS[layer]
        hidden = self.swin.features[2 * stage + 1][block](stream.hidden)
        maps = stream.maps
        if block == _DEPTHS[stage] - 1:
            if stage > 0:
                maps += (self.swin.norms[str(stage)](hidden),)
            if stage < 3:
                hidden = self.swin.features[2 * stage + 2](hidden).float()
        return replace(stream, hidden=hidden, maps=maps)

    def pool(self, stream: Stream) -> Tensor:
        """The coarsest level of the pyramid, flattened."""
        with self.runtime.autocast():
            return self.pyramid.coarsest(stream.maps[-1]).flatten(1)

    def read_slots(self, stream: Stream, layer: int, count: int) -> Tensor:
        rows, columns = _CORNERS[_BLOCKS[layer][0]]
        return stream.hidden[:, :rows, :columns].reshape(len(stream.hidden), -1, self.width)

    def write_slots(self, stream: Stream, layer: int, slots: Tensor) -> Stream:
        rows, columns = _CORNERS[_BLOCKS[layer][0]]
        hidden = torch.clone(stream.hidden)  # The fusion may have saved it for its gradient.
        hidden[:, :rows, :columns] = slots.reshape(len(hidden), rows, columns, -1)
        return replace(stream, hidden=hidden)
