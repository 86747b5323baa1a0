"""The rank of each query's first right answer, as pure functions.

Shapes: I images, T captions, E embedding width, Q queries, K boxes.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from benchmark.boxes import HIT_OVERLAP
from benchmark.cpu_kernels import product_with

_TIE = 1e-6  # Equal embeddings can get scores that differ by float32 rounding.
_SCORES_AT_ONCE = 2**23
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
    wordings = _one_hot(wording_of)
    images_saying = (wordings.T @ _one_hot(image_of)).tocsr()

    image_rank, text_ranks = torch.ones_like(best), []
    times_images, step = product_with(images), max(1, _SCORES_AT_ONCE // len(images))
    for start in range(0, len(texts), step):
        rows = slice(start, start + step)
        scores = times_images(texts[rows]).scatter_(1, image_of[rows, None], -torch.inf)
        # Counting in float32 is exact up to 16 million, and faster than summing booleans.
        above = torch.ge(scores, own[rows, None] - _TIE, out=torch.empty_like(scores))
        text_ranks.append(1 + above.sum(1))
        scores[(wordings[rows] @ images_saying).nonzero()] = -torch.inf
        image_rank += scores.ge_(best - _TIE).sum(0)
    return Ranked(image_rank.int(), best), Ranked(torch.cat(text_ranks).int(), own)


def _one_hot(groups: Tensor) -> sparse.csr_array:
    count = len(groups)
    return sparse.csr_array((np.ones(count, bool), (np.arange(count), groups.cpu().numpy())))


def first_hit(overlap: Tensor) -> Tensor:
    """The rank of the first of K boxes (Q, K) that overlaps enough, or MISS."""
    hits = overlap >= HIT_OVERLAP
    return torch.where(hits.any(1), hits.byte().argmax(1) + 1, MISS).int()
