"""Fixed tables with which a block of the dynamic head treats the whole pyramid as one tensor.

A block has three branches. Each deforms a convolution over some levels, and so gives some *maps*:

    coarser  reads levels 1 to 4. Its maps are enlarged, and go to levels 0 to 3
    same     reads levels 0 to 4, and its maps stay at their levels
    finer    reads levels 0 to 3 with a stride of 2, and its maps go to levels 1 to 4

Shapes: A cells of all levels, L levels, M maps of all branches, Q cells of all maps.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmark.backbones.glip.deform import Sampling

OFFSETS = 18  # A field has these for each cell, and then a mask of 9.
FIELD = 27


class Map(NamedTuple):
    branch: int
    source: int  # the level that it reads
    target: int  # the level that it goes to, whose field steers it
    side: int  # before any enlarging


class Geometry(NamedTuple):
    sides: tuple[int, ...]  # of the levels
    maps: tuple[Map, ...]
    sampling: Sampling
    neighbours: Tensor  # (A, 9): the cells under a plain 3x3 convolution
    is_inside: Tensor  # (A, 9): false where that reads padding
    steering: Tensor  # (Q · 27,): where each value of each cell's field lies among the (A · 27)
    enlarging: tuple[Tensor, ...]  # for levels 0 to 3: (side, the next level's side)
    pooling: Tensor  # (2, M, Q): each cell's weight in its map's sum, as it is and once enlarged
    cell_counts: Tensor  # (M,)
    branch_of_map: Tensor  # (M,)
    shares: Tensor  # (M,): one over the number of maps that go to the same level
    to_levels: Tensor  # (L, M): 1 where the map goes to the level

    @classmethod
    def for_pyramid(cls, sides: Sequence[int]) -> Geometry:
        levels = range(len(sides))
        starts = list(itertools.accumulate((side * side for side in sides), initial=0))
        maps = (
            *(Map(0, level, level - 1, sides[level]) for level in levels[1:]),
            *(Map(1, level, level, sides[level]) for level in levels),
            *(Map(2, level - 1, level, sides[level]) for level in levels[1:]),
        )

        def sampling(level: int, stride: int) -> Sampling:
            return Sampling.of_map(sides[level], sides[level], stride, starts[level])

        plain = Sampling.join([sampling(level, 1) for level in levels])
        is_inside = ((plain.places >= 0) & (plain.places < plain.size[:, None])).all(-1)
        rows, columns = plain.places.long().unbind(-1)
        neighbours = (plain.start[:, None] + rows * plain.size[:, 1:] + columns) * is_inside
        to_levels = F.one_hot(torch.tensor([m.target for m in maps])).T.float()
        as_they_are = [torch.ones(1, m.side**2) for m in maps]
        enlarged = [_weights_once_enlarged(m.side, sides[m.target]) for m in maps]
        return cls(
            sides=tuple(sides),
            maps=maps,
            sampling=Sampling.join([sampling(m.source, 1 + (m.target > m.source)) for m in maps]),
            neighbours=neighbours,
            is_inside=is_inside,
            steering=torch.cat(
                [_steering(m.side, sides[m.target], starts[m.target]) for m in maps]
            ),
            enlarging=tuple(_enlarging(small, large) for large, small in itertools.pairwise(sides)),
            pooling=torch.stack([torch.block_diag(*as_they_are), torch.block_diag(*enlarged)]),
            cell_counts=torch.tensor([float(m.side**2) for m in maps]),
            branch_of_map=torch.tensor([m.branch for m in maps]),
            shares=(1 / to_levels.sum(1)) @ to_levels,
            to_levels=to_levels,
        )


def _enlarging(small: int, large: int) -> Tensor:
    """(large, small): bilinear interpolation along one axis, with aligned corners."""
    return F.interpolate(torch.eye(small)[None], large, mode="linear", align_corners=True)[0].T


def _weights_once_enlarged(small: int, large: int) -> Tensor:
    """(1, small²), with a mean of one."""
    along_axis = _enlarging(small, large).mean(0) * small
    return torch.outer(along_axis, along_axis).view(1, -1)


def _steering(side: int, field_side: int, field_start: int) -> Tensor:
    cells = field_start + torch.arange(field_side**2)
    planes = FIELD * cells + torch.arange(FIELD)[:, None]
    read = [read_flat(part, side**2) for part in planes.split([OFFSETS, FIELD - OFFSETS])]
    return torch.cat(read, dim=1).flatten()


def read_flat(planes: Tensor, cells: int) -> Tensor:
    """(cells, K) from planes (K, ...), read as flat memory of the size that is needed.

    GLIP hands a finer level's offsets to a coarser convolution, whose kernel never compares the
    sizes. The released weights were trained that way, so this is neither a crop nor a resize.
    """
    return planes.flatten()[: len(planes) * cells].view(len(planes), cells).T
