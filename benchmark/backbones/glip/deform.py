"""The sampling of a modulated 3x3 deformable convolution: four neighbours for each tap.

One matrix product over the samples then completes the convolution.

Shapes: B batch, C channels, P input cells, Q output cells, 9 taps, 4 neighbours.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint


class Sampling(NamedTuple):
    """Where each tap of each output cell falls before its offset, and the map that it reads."""

    places: Tensor  # (Q, 9, 2): row and column
    size: Tensor  # (Q, 2): the map's height and width
    start: Tensor  # (Q,): the map's first cell among the P

    @classmethod
    def of_map(cls, height: int, width: int, stride: int, start: int = 0) -> Sampling:
        taps = torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2))
        cells = torch.cartesian_prod(
            torch.arange(0, height, stride), torch.arange(0, width, stride)
        )
        size = torch.tensor([height, width], dtype=torch.int32).repeat(len(cells), 1)
        starts = torch.full((len(cells),), start, dtype=torch.int32)
        return cls((cells[:, None] + taps).float(), size, starts)

    @classmethod
    def join(cls, parts: Sequence[Sampling]) -> Sampling:
        """Several maps in one, so that a whole pyramid takes one gather."""
        return cls(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))


def neighbours_of_taps(sampling: Sampling, offsets: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Indices and weights (Q, B, 9, 2, 2), from offsets (Q, B, 18) and a mask (Q, B, 9)."""
    batch = offsets.shape[1]
    size = sampling.size[:, None, None]
    positions = sampling.places[:, None] + offsets.reshape(len(offsets), batch, 9, 2)
    neighbours, shares = _neighbours(positions, size)
    rows, columns = neighbours.unbind(-2)
    row_shares, column_shares = shares.unbind(-2)

    # Each tap reads four rows of one table that holds all maps of all images.
    row_starts = rows * size[..., 1:] + sampling.start[:, None, None, None]
    read_cells = row_starts[..., None] + columns[..., None, :]
    images = torch.arange(batch, dtype=torch.int32, device=mask.device)[:, None, None, None]
    weights = (row_shares * mask[..., None])[..., None] * column_shares[..., None, :]
    return read_cells * batch + images, weights


def read_taps(cells: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """(Q, B, 9·C) from cells (P, B, C), and what `neighbours_of_taps` gave."""
    table = cells.flatten(0, 1)
    sampled = _weighted_rows(table, indices.reshape(-1, 4), weights.reshape(-1, 4))
    return sampled.view(*indices.shape[:2], -1)


def _neighbours(position: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """The two cells around each position and their weights, which are zero outside the map."""
    low = position.detach().floor()
    cells = torch.stack([low, low + 1], dim=-1)
    weights = torch.stack([low + 1 - position, position - low], dim=-1)
    inside = (cells >= 0) & (cells < size[..., None])
    return torch.where(inside, cells, 0).int(), weights * inside


def _weighted_rows(table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """For each row of indices, the sum of those rows of the table, times their weights."""
    summed: Tensor
    if torch.compiler.is_compiling():
        # The compiler fuses the plain formula into one kernel. Without the checkpoint it would
        # keep every row that is read for the backward pass: 36 for each output cell.
        summed = checkpoint(_plain_weighted_rows, table, indices, weights, use_reentrant=False)
    else:
        summed = _Gather.apply(table, indices, weights.to(table.dtype))
    return summed


def _plain_weighted_rows(table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    return (table.float()[indices] * weights[..., None]).sum(1).to(table.dtype)


class _Gather(torch.autograd.Function):
    """The table's gradient is the same kind of sum, transposed."""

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
        like_indices = {"dtype": flat.dtype, "device": flat.device}
        starts = torch.searchsorted(rows, torch.arange(len(table), **like_indices))
        of_table = F.embedding_bag(
            order // size, gradient, starts, per_sample_weights=weights.flatten()[order], mode="sum"
        )
        entries = torch.arange(len(flat), **like_indices)
        of_weights = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            gradient, table, flat, entries[::size].contiguous(), entries // size, 0
        )
        return of_table, None, of_weights.view_as(weights)
