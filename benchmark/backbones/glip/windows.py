"""Swin's attention in shifted windows, on the weights of torchvision's module.

torchvision pads, rolls and partitions in three copies each way, and writes out the scores. Here one
gather does the first, and PyTorch's fused attention the second.

Shapes: B batch, S a map's side, C width, W windows, 49 tokens in a window.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.swin_transformer import ShiftedWindowAttention

_WINDOW = 7
_APART = -100.0  # added to the score of two tokens that only the shift brought together


def _partition(grid: Tensor) -> Tensor:
    """From (S, S) to (W, 49)."""
    count = len(grid) // _WINDOW
    return grid.view(count, _WINDOW, count, _WINDOW).transpose(1, 2).reshape(count**2, -1)


class _Reorder(torch.autograd.Function):
    """A permutation of the tokens. Its gradient is the inverse one, which needs no sums."""

    @staticmethod
    def forward(ctx: Any, tokens: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.save_for_backward(inverse)
        return tokens.index_select(1, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(1, *ctx.saved_tensors), None, None


class WindowAttention(nn.Module):
    relative_position_index: Tensor
    order: Tensor  # the padded map's cells, window by window
    inverse: Tensor
    apart: Tensor  # (W, 1, 49, 49)

    def __init__(self, original: ShiftedWindowAttention, side: int) -> None:
        super().__init__()
        self.relative_position_bias_table = original.relative_position_bias_table
        self.register_buffer("relative_position_index", original.relative_position_index)
        self.qkv = original.qkv
        self.proj = original.proj
        self.heads = original.num_heads
        self.shift = original.shift_size[0]
        self.padding = -side % _WINDOW

        padded = side + self.padding
        cells = torch.arange(padded**2).view(padded, padded)
        order = _partition(cells.roll((-self.shift, -self.shift), (0, 1))).flatten()
        wraps = torch.arange(padded) >= padded - self.shift
        regions = _partition(2 * wraps[:, None] + wraps)
        apart = _APART * (regions[:, None, :, None] != regions[:, None, None, :])
        for name, table in {"order": order, "inverse": order.argsort(), "apart": apart}.items():
            self.register_buffer(name, table, persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        """(B, S, S, C) to the same."""
        batch, side, _, width = maps.shape
        if torch.is_autocast_enabled(maps.device.type):  # Narrow before the copy, not after it.
            maps = maps.to(torch.get_autocast_dtype(maps.device.type))
        if self.padding:
            maps = F.pad(maps, (0, 0, 0, self.padding, 0, self.padding))
        tokens = _Reorder.apply(maps.flatten(1, 2), self.order, self.inverse)
        qkv = self.qkv(tokens).view(-1, _WINDOW**2, 3, self.heads, width // self.heads)
        queries, keys, values = (part.transpose(1, 2) for part in qkv.unbind(2))
        bias = self._bias(batch, qkv.dtype)
        attended = F.scaled_dot_product_attention(queries, keys, values, attn_mask=bias)
        tokens = self.proj(attended.transpose(1, 2).reshape(batch, -1, width))
        output: Tensor = _Reorder.apply(tokens, self.inverse, self.order).view(maps.shape)
        return output[:, :side, :side] if self.padding else output

    def _bias(self, batch: int, dtype: torch.dtype) -> Tensor:
        """What is added to the scores: (B · W or 1, heads, 49, 49)."""
        by_pair = self.relative_position_bias_table[self.relative_position_index]
        bias: Tensor = by_pair.T.reshape(1, self.heads, _WINDOW**2, _WINDOW**2)
        if not self.shift:
            return bias.to(dtype).contiguous()
        return (bias + self.apart).to(dtype).repeat(batch, 1, 1, 1)
