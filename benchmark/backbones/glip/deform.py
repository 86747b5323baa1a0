"""A modulated 3x3 deformable convolution: gather four neighbours a tap, then one matrix product.

Shapes: B batch, C channels, P input cells, Q output cells, 9 taps, 4 neighbours.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Sampling(NamedTuple):
    """Where each tap of each output cell falls before its offset, and the map that it reads."""

    rows: Tensor  # (Q, 9)
    columns: Tensor  # (Q, 9)
    height: Tensor  # (Q, 1)
    width: Tensor  # (Q, 1)
    start: Tensor  # (Q, 1): the map's first cell among the P

    @classmethod
    def of_map(cls, height: int, width: int, stride: int, start: int = 0) -> "Sampling":
        taps = torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2))
        cells = torch.cartesian_prod(
            torch.arange(0, height, stride), torch.arange(0, width, stride)
        )
        rows, columns = (cells[:, None] + taps).float().unbind(-1)
        return cls(rows, columns, *(torch.full((len(cells), 1), n) for n in (height, width, start)))

    @classmethod
    def join(cls, parts: Sequence["Sampling"]) -> "Sampling":
        """Several maps in one, so that a whole pyramid takes one gather."""
        return cls(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))


def read_flat(planes: Tensor, cells: int) -> Tensor:
    """(B, cells, K) from planes (B, K, H, W), read as flat memory of the size that is needed.

    GLIP hands a finer level's offsets to a coarser convolution, whose kernel never compares the
    sizes. The released weights were trained that way, so this is neither a crop nor a resize.
    """
    count = planes.shape[1]
    return planes.flatten(1)[:, : count * cells].view(-1, count, cells).mT


def deform_conv(
    cells: Tensor,
    sampling: Sampling,
    offsets: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
) -> Tensor:
    """(B, Q, C') from cells (B, P, C), offsets (B, Q, 18), mask (B, Q, 9) and weight (C', 9·C)."""
    batch, count, channels = cells.shape
    rows, row_weights = _neighbours(sampling.rows + offsets[..., 0::2], sampling.height)
    columns, column_weights = _neighbours(sampling.columns + offsets[..., 1::2], sampling.width)
    # Each tap reads four cells of one table that holds all maps of all images.
    first = torch.arange(batch, device=cells.device)[:, None, None] * count + sampling.start
    rows = rows * sampling.width[..., None] + first[..., None]
    indices = (rows[..., None] + columns[..., None, :]).view(-1, 4)
    row_weights = row_weights * mask[..., None]
    weights = (row_weights[..., None] * column_weights[..., None, :]).view(-1, 4)
    # A 16-bit type halves the memory traffic, but not every CUDA kernel here has one.
    dtype = torch.float32 if cells.is_cuda else weight.dtype
    sampled = _Gather.apply(cells.reshape(-1, channels).to(dtype), indices, weights.to(dtype))
    return F.linear(sampled.view(batch, -1, 9 * channels), weight, bias)


class _Gather(torch.autograd.Function):
    """Weighted sums of rows of a table. The table's gradient is the same sum, transposed."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(table, indices, weights)
        return F.embedding_bag(indices, table, per_sample_weights=weights, mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        table, indices, weights = ctx.saved_tensors
        gradient = gradient.contiguous()
        size = indices.shape[1]
        flat = indices.flatten()
        rows, order = flat.sort(stable=True)
        starts = torch.searchsorted(rows, torch.arange(len(table), device=table.device))
        of_table = F.embedding_bag(
            order // size, gradient, starts, per_sample_weights=weights.flatten()[order], mode="sum"
        )
        entries = torch.arange(len(flat), device=table.device)
        of_weights = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            gradient, table, flat, entries[::size].contiguous(), entries // size, 0
        )
        return of_table, None, of_weights.view_as(weights)


def _neighbours(position: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """The two cells around each position and their weights, which are zero outside the map."""
    low = position.detach().floor()
    cells = torch.stack([low, low + 1], dim=-1)
    weights = torch.stack([low + 1 - position, position - low], dim=-1)
    inside = (cells >= 0) & (cells < size[..., None])
    return torch.where(inside, cells, 0).long().contiguous(), (weights * inside).contiguous()
