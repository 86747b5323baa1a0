"""One block of GLIP's dynamic head. Attribute names are the checkpoint's.

Each level becomes the gated mean of normalised, deformable convolutions of itself and its two
neighbours, and then passes a dynamic ReLU. The normalisation, the gates and the ReLU's coefficients
all follow from the maps' means. So they are worked out on those, in float32, and each large tensor
is touched few times and stays in the run's 16-bit type.

Shapes: A cells of all levels, B batch, C channels, L levels, M maps, Q cells of all maps. Cells
come first, so that a level or a map is one contiguous slice.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.backbones.glip.deform import neighbours_of_taps, read_taps
from benchmark.backbones.glip.geometry import FIELD, OFFSETS, Geometry
from benchmark.backbones.glip.pyramid import CHANNELS

_GROUPS = 16


class _Branch(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Linear(9 * CHANNELS, CHANNELS)
        self.bn = nn.GroupNorm(_GROUPS, CHANNELS)

    def forward(self, taps: Tensor) -> Tensor:
        """The convolution alone. Fine-tuning's weights come in float32."""
        return F.linear(taps, self.conv.weight.to(taps.dtype), self.conv.bias.to(taps.dtype))


class _DynamicRelu(nn.Module):
    """max(a₁x + b₁, a₂x + b₂), with each channel's four coefficients computed from x's mean."""

    def __init__(self) -> None:
        super().__init__()
        squeezed = CHANNELS // 4
        self.fc = nn.Sequential(
            nn.Linear(CHANNELS, squeezed), nn.ReLU(), nn.Linear(squeezed, 4 * CHANNELS)
        )

    def coefficients(self, means: Tensor) -> Tensor:
        """(L, 4, B, C): the slope and intercept of the second line, and of the first's excess."""
        a1, b1, a2, b2 = (F.hardsigmoid(self.fc(means)) - 0.5).chunk(4, dim=-1)
        return torch.stack([2 * a2, b2, 1 + 2 * (a1 - a2), b1 - b2], dim=1)

    def forward(self, x: Tensor, coefficients: Tensor) -> Tensor:
        slope, intercept, excess_slope, excess_intercept = coefficients.unbind()
        excess = torch.addcmul(excess_intercept, x, excess_slope)  # Cheaper to derive than a max.
        return torch.addcmul(intercept, x, slope) + excess.relu()


class DynamicBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.DyConv: Any = nn.ModuleList(_Branch() for _ in range(3))
        self.AttnConv = nn.ModuleDict({"1": nn.Conv2d(CHANNELS, 1, 1)})
        self.relu = _DynamicRelu()
        self.offset = nn.Conv2d(CHANNELS, FIELD, 3, padding=1)

    def forward(self, cells: Tensor, geometry: Geometry) -> Tensor:
        """(A, B, C) to the same. Call it without autocast, which would widen the large tensors."""
        convolved = self._convolve(cells, geometry)
        mean, mean_square, mean_once_enlarged = _moments(convolved, geometry)

        # Normalised and gated, a map is `convolved · scale + shift`.
        scale, shift = self._group_norm(mean, mean_square, geometry)
        normalised_mean = mean_once_enlarged * scale + shift
        gate = self._gate(normalised_mean) * geometry.shares[:, None, None]
        scales = (gate * scale).to(cells.dtype).unbind()
        level_shifts = _sum_by_level(gate * shift, geometry).to(cells.dtype)
        level_means = _sum_by_level(gate * normalised_mean, geometry)
        coefficients = self.relu.coefficients(level_means).to(cells.dtype)

        levels = list(level_shifts.unbind())
        parts = convolved.split([own.side**2 for own in geometry.maps])
        for own, part, own_scale in zip(geometry.maps, parts, scales, strict=True):
            if own.source > own.target:
                part = _enlarged(part, geometry.enlarging[own.target])
            levels[own.target] = torch.addcmul(levels[own.target], part, own_scale)
        return torch.cat(list(map(self.relu, levels, coefficients.unbind(), strict=True)))

    def _convolve(self, cells: Tensor, geometry: Geometry) -> Tensor:
        """All maps (Q, B, C)."""
        batch = cells.shape[1]
        fields = self._fields(cells, geometry).mT.reshape(-1, batch)
        steering = fields.index_select(0, geometry.steering).view(-1, FIELD, batch).mT
        offsets, mask = steering.split([OFFSETS, FIELD - OFFSETS], dim=-1)
        indices, weights = neighbours_of_taps(geometry.sampling, offsets, mask.sigmoid())
        # Branch by branch, since joining the gradients of their taps would copy them.
        sizes = [sum(m.side**2 for m in geometry.maps if m.branch == b) for b in range(3)]
        branches = zip(self.DyConv, indices.split(sizes), weights.split(sizes), strict=True)
        return torch.cat([branch(read_taps(cells, *read)) for branch, *read in branches])

    def _fields(self, cells: Tensor, geometry: Geometry) -> Tensor:
        """(A, B, 27) in float32: a plain 3x3 convolution of every level at once."""
        weight = self.offset.weight.permute(2, 3, 0, 1).flatten(0, 2).to(cells.dtype)
        by_tap = F.linear(cells, weight).unflatten(2, (9, FIELD))
        gathered = by_tap.gather(0, geometry.neighbours[:, None, :, None].expand_as(by_tap))
        inside = gathered * geometry.is_inside[:, None, :, None]
        fields: Tensor = inside.sum(2).float() + self.offset.bias
        return fields

    def _group_norm(
        self, mean: Tensor, mean_square: Tensor, geometry: Geometry
    ) -> tuple[Tensor, Tensor]:
        """The scale and shift (M, B, C) that normalise each map."""
        norms = [branch.bn for branch in self.DyConv]
        affine = torch.stack([torch.stack([norm.weight, norm.bias]) for norm in norms])
        weight, bias = (
            affine[geometry.branch_of_map].view(-1, 2, 1, _GROUPS, CHANNELS // _GROUPS).unbind(1)
        )
        mean, mean_square = (
            moment.unflatten(2, (_GROUPS, -1)).mean(3, keepdim=True)
            for moment in (mean, mean_square)
        )
        variance = (mean_square - mean.square()).clamp(min=0)
        scale = weight * (variance + norms[0].eps).rsqrt()
        shift = bias - mean * scale
        return scale.flatten(2), shift.flatten(2)

    def _gate(self, means: Tensor) -> Tensor:
        conv: Any = self.AttnConv["1"]
        return F.hardsigmoid(F.linear(means, conv.weight.flatten(1), conv.bias).relu())


class _Sums(torch.autograd.Function):
    """Both pooled sums of the values, and that of their squares, with a frugal gradient."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, pooling: Tensor) -> Tensor:
        ctx.save_for_backward(values, pooling)
        return torch.cat([pooling.flatten(0, 1) @ values, pooling[0] @ (values * values)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        values, pooling = ctx.saved_tensors
        of_sums, of_squares = gradient.split(2 * pooling.shape[1])
        through_sums = pooling.flatten(0, 1).T @ of_sums
        return torch.addcmul(through_sums, values, pooling[0].T @ of_squares, value=2), None


def _moments(maps: Tensor, geometry: Geometry) -> tuple[Tensor, Tensor, Tensor]:
    """Each map's mean, mean square, and mean at its level's size: (M, B, C) in float32."""
    flat = maps.flatten(1)
    if flat.dtype == torch.float16:  # Its sums would overflow.
        flat = flat.float()
    sums = _Sums.apply(flat, geometry.pooling.to(flat.dtype))
    means = sums.float().view(3, -1, *maps.shape[1:]) / geometry.cell_counts[:, None, None]
    mean, mean_once_enlarged, mean_square = means.unbind()
    return mean, mean_square, mean_once_enlarged


def _sum_by_level(values: Tensor, geometry: Geometry) -> Tensor:
    """From (M, B, C) to (L, B, C)."""
    return (geometry.to_levels @ values.flatten(1)).view(-1, *values.shape[1:])


def _enlarged(cells: Tensor, along_axis: Tensor) -> Tensor:
    """Bilinear interpolation as two products, which a GPU does many times faster."""
    large, small = along_axis.shape
    along_axis = along_axis.to(cells.dtype)
    rows = along_axis @ cells.view(small, -1)
    both = torch.bmm(along_axis.expand(large, -1, -1), rows.view(large, small, -1))
    return both.view(-1, *cells.shape[1:])
