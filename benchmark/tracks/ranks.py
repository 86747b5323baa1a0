"""The rank of each query's first right answer, as pure functions.

Shapes: I images, T captions, E embedding width, Q queries, K boxes.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from benchmark.compute.boxes import HIT_OVERLAP
from benchmark.compute.cpu_kernels import product_with

_TIE = 1e-6  # Equal embeddings can get scores that differ by float32 rounding.
SCORES_AT_ONCE = 2**23
MISS = 2**31 - 1


class Ranked(NamedTuple):
    rank: Tensor  # of the best right answer, from 1
    score: Tensor  # its cosine


class Gallery(NamedTuple):
    """Which texts go with which images, in a whole test split.

    For two images with two texts each, `image_of_text` is [0, 0, 1, 1]. If the first and the last
    of those texts are equal, `text_group` is [0, 1, 2, 0].
    """

    image_of_text: Tensor  # (T,): the image that each text was written for
    text_group: Tensor  # (T,): equal texts share a number
    image_group: Tensor  # (I,): equal images share a number


def retrieval_ranks(
    images: Tensor, texts: Tensor, gallery: Gallery, by_content: bool
) -> tuple[Ranked, Ranked]:
    """Image-to-text and text-to-image ranks of unit-length embeddings (I, E) and (T, E).

    They are the embeddings of the gallery's first items. A tie with a wrong item counts against
    the query. A text *describes* an image if an equal text was written for an equal image.

    By content, all that describes is right. Otherwise only an item's own pair is, though a text
    that describes an image does not count against it.
    """
    text_groups = _one_hot(gallery.text_group)
    image_groups = _one_hot(gallery.image_group)
    written_for = _one_hot(gallery.image_of_text) @ image_groups
    described_by_group = (text_groups.T @ written_for @ image_groups[: len(images)].T).tocsr()
    own_image = gallery.image_of_text[: len(texts)].to(images.device)
    scores_of = product_with(images)
    chunk_size = max(1, SCORES_AT_ONCE // len(images))

    def describing(rows: Tensor) -> Any:
        """The cells of these texts' scores in which the text describes the image."""
        return (text_groups[rows.numpy()] @ described_by_group).nonzero()

    # First find the score of each query's best right answer.
    best_for_text = _paired_scores(texts, images, own_image)
    best_for_image = images.new_full((len(images),), -torch.inf)
    best_for_image.scatter_reduce_(0, own_image, best_for_text, "amax")
    if by_content:
        # Few texts describe more than their own image, so only those are scored twice.
        images_described = torch.from_numpy(np.diff(described_by_group.indptr))
        has_several = images_described[gallery.text_group[: len(texts)]] > 1
        for rows in has_several.nonzero()[:, 0].split(chunk_size) if has_several.any() else ():
            scores = scores_of(texts[rows])
            cells = describing(rows)
            right_scores = torch.full_like(scores, -torch.inf)
            right_scores[cells] = scores[cells]
            best_for_text[rows] = right_scores.amax(1)
            best_for_image = best_for_image.maximum(right_scores.amax(0))

    # Then count the wrong answers that score as high, a chunk of texts at a time.
    image_rank = torch.ones_like(best_for_image)
    text_rank = torch.ones_like(best_for_text)
    for rows in torch.arange(len(texts)).split(chunk_size):
        scores = scores_of(texts[rows])
        cells = describing(rows)
        if by_content:
            scores[cells] = -torch.inf
        else:
            scores.scatter_(1, own_image[rows, None], -torch.inf)
        # Counting in float32 is exact up to 16 million, and faster than summing booleans.
        above = torch.ge(scores, best_for_text[rows, None] - _TIE, out=torch.empty_like(scores))
        text_rank[rows] += above.sum(1)
        scores[cells] = -torch.inf
        image_rank += scores.ge_(best_for_image - _TIE).sum(0)
    return Ranked(image_rank.int(), best_for_image), Ranked(text_rank.int(), best_for_text)


def _paired_scores(texts: Tensor, images: Tensor, image_of_text: Tensor) -> Tensor:
    """Each text's cosine with its own image, without a copy of the image for every text."""
    chunk_size = max(1, SCORES_AT_ONCE // texts.shape[1])
    parts = zip(texts.split(chunk_size), image_of_text.split(chunk_size), strict=True)
    return torch.cat([(part * images[rows]).sum(1) for part, rows in parts])


def _one_hot(groups: Tensor) -> sparse.csr_array:
    count = len(groups)
    return sparse.csr_array((np.ones(count, bool), (np.arange(count), groups.numpy())))


def first_hit(overlap: Tensor) -> Tensor:
    """The rank of the first of K boxes (Q, K) that overlaps enough, or MISS."""
    hits = overlap >= HIT_OVERLAP
    first_rank = hits.byte().argmax(1) + 1
    return torch.where(hits.any(1), first_rank, MISS).int()
