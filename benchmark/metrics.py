"""Ranks, recall and forgetting, as pure functions.

Shapes: I images, T captions, E embedding width, Q queries, K boxes.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from benchmark.boxes import HIT_OVERLAP

_TIE = 1e-6  # Equal embeddings can get scores that differ by float32 rounding.
_SCORES_AT_ONCE = 2**24
MISS = 2**31 - 1


class Ranked(NamedTuple):
    rank: Tensor  # of the best right answer, from 1
    score: Tensor  # its cosine


def retrieval_ranks(
    images: Tensor, texts: Tensor, image_of: Tensor, wording_of: Tensor
) -> tuple[Ranked, Ranked]:
    """Image-to-text and text-to-image ranks of unit-length embeddings (I, E) and (T, E).

    A tie with a wrong item counts against the query. Captions with equal `wording_of` (T,) are
    the very same text, so one of them is never wrong where another is right.
    """
    step = max(1, _SCORES_AT_ONCE // texts.shape[1])
    pairs = zip(texts.split(step), image_of.split(step), strict=True)
    own = torch.cat([(part * images[rows]).sum(1) for part, rows in pairs])
    best = own.new_full((len(images),), -torch.inf).scatter_reduce(0, image_of, own, "amax")
    owners, wordings = _incidence(image_of), _incidence(wording_of)
    says = (owners @ wordings.T).tocsr()

    image_rank = torch.ones(len(images), dtype=torch.int32, device=images.device)
    text_rank = torch.ones(len(texts), dtype=torch.int32, device=images.device)
    step = max(1, _SCORES_AT_ONCE // len(texts))
    for start in range(0, len(images), step):
        rows = slice(start, start + step)
        scores = images[rows] @ texts.T
        scores[owners[rows].nonzero()] = -torch.inf
        text_rank += (scores >= own - _TIE).sum(0, dtype=torch.int32)
        scores[(says[rows] @ wordings).nonzero()] = -torch.inf
        image_rank[rows] += (scores >= best[rows, None] - _TIE).sum(1, dtype=torch.int32)
    return Ranked(image_rank, best), Ranked(text_rank, own)


def _incidence(groups: Tensor) -> sparse.csr_array:
    """(groups, items): True where the item is in the group."""
    count = len(groups)
    return sparse.csr_array((np.ones(count, bool), (groups.cpu().numpy(), np.arange(count))))


def first_hit(overlap: Tensor) -> Tensor:
    """The rank of the first of K boxes (Q, K) that overlaps enough, or MISS."""
    hits = overlap >= HIT_OVERLAP
    return torch.where(hits.any(1), hits.byte().argmax(1) + 1, MISS).int()


class Summary(NamedTuple):
    final: float
    average: float
    forgetting: float  # NaN until a task has been evaluated twice


def summarise(recall: NDArray[np.float64]) -> Summary:
    """From recall[stage, task]: NaN before a task's stage, and for a task without queries."""
    recall = recall[:, ~np.isnan(recall).all(0)]
    earlier = recall[:, ~np.isnan(recall[:-1]).all(0)]
    lost = np.nanmax(earlier[:-1], 0) - earlier[-1] if earlier.size else np.array(np.nan)
    return Summary(
        float(recall[-1].mean()), float(np.nanmean(recall, 0).mean()), float(lost.mean())
    )
