import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from benchmark.compute.boxes import overlaps
from benchmark.runs.metrics import summarise
from benchmark.tracks.ranks import MISS, Gallery, first_hit, retrieval_ranks

NAN = math.nan


def ranks(images, texts, image_of, wording_of=None, image_group=None, by_content=False):
    gallery = Gallery(
        torch.tensor(image_of),
        torch.tensor(wording_of or range(len(texts))),
        torch.tensor(image_group or range(len(images))),
    )
    return [side.rank.tolist() for side in retrieval_ranks(images, texts, gallery, by_content)]


def test_a_perfect_model_with_five_or_six_captions():
    image_of = [0] * 5 + [1] * 6 + [2] * 5
    assert ranks(torch.eye(3), torch.eye(3)[image_of], image_of) == [[1] * 3, [1] * 16]


def test_a_collapsed_model_ranks_last():
    same = F.normalize(torch.rand(1, 77, generator=torch.manual_seed(0)))
    assert ranks(same.repeat(21, 1), same.repeat(21, 1), list(range(21))) == [[21] * 21] * 2


def test_the_very_same_caption_of_another_image_is_no_tie():
    images, texts = torch.eye(2), torch.tensor([[1.0, 0], [1, 0]])
    assert ranks(images, texts, [0, 1], [0, 0]) == [[1, 1], [1, 2]]
    assert ranks(images, texts, [0, 1], [0, 1]) == [[2, 2], [1, 2]]


@given(st.lists(st.integers(1, 3), min_size=1, max_size=8), st.integers(0, 999), st.integers(1, 40))
def test_chunked_ranks_equal_the_definition(captions, seed, at_once):
    torch.manual_seed(seed)
    image_of = [image for image, count in enumerate(captions) for _ in range(count)]
    wording = torch.randint(8, (len(image_of),)).tolist()
    images, texts = (
        torch.randint(3, (len(captions), 3)).float(),
        torch.randint(3, (8, 3)).float()[wording],
    )
    scores, everything = (images @ texts.T).tolist(), range(len(image_of))
    image_ranks = []
    for image, row in enumerate(scores):
        own = [c for c in everything if image_of[c] == image]
        wrong = [c for c in everything if wording[c] not in {wording[o] for o in own}]
        image_ranks.append(1 + sum(row[c] >= max(row[o] for o in own) for c in wrong))
    text_ranks = [sum(row[c] >= scores[image_of[c]][c] for row in scores) for c in everything]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("benchmark.tracks.ranks.SCORES_AT_ONCE", at_once)
        assert ranks(images, texts, image_of, wording) == [image_ranks, text_ranks]


@given(st.lists(st.integers(1, 3), min_size=1, max_size=8), st.integers(0, 999), st.integers(1, 40))
def test_ranks_by_content_equal_the_definition(captions, seed, at_once):
    """The gallery is the first part of a split, and equal items need not embed alike."""
    torch.manual_seed(seed)
    image_of = [image for image, count in enumerate(captions) for _ in range(count)]
    wording = torch.randint(8, (len(image_of),)).tolist()
    content = torch.randint(6, (len(captions),)).tolist()
    shown = 1 + seed % len(captions)
    images = torch.randint(3, (shown, 3)).float()
    texts = torch.randint(3, (sum(captions[:shown]), 3)).float()
    written = {(wording[text], content[image]) for text, image in enumerate(image_of)}
    right = torch.tensor(
        [[(wording[t], content[i]) in written for t in range(len(texts))] for i in range(shown)]
    )

    def by_definition(scores, right):
        return [1 + int((s[~r] >= s[r].max()).sum()) for s, r in zip(scores, right, strict=True)]

    expected = [by_definition(images @ texts.T, right), by_definition(texts @ images.T, right.T)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("benchmark.tracks.ranks.SCORES_AT_ONCE", at_once)
        assert ranks(images, texts, image_of, wording, content, by_content=True) == expected


def test_a_box_can_hit_by_iou_and_miss_by_generalised_iou():
    iou, giou = overlaps(torch.tensor([[[0.0, 0, 100, 100]]]), torch.tensor([18.0, 18, 118, 118]))
    assert (iou.item(), giou.item()) == pytest.approx((0.506, 0.460), abs=1e-3)
    assert (first_hit(iou).item(), first_hit(giou).item()) == (1, MISS)
    assert first_hit(torch.tensor([[0.1, 0.5, 0.9]])).item() == 2


@given(st.integers(0, 999))
def test_overlaps_equal_torchvisions(seed):
    boxes = ops.box_convert(
        torch.rand(6, 4, generator=torch.manual_seed(seed)) + 0.01, "xywh", "xyxy"
    )
    expected = ops.box_iou(boxes, boxes), ops.generalized_box_iou(boxes, boxes)
    torch.testing.assert_close(overlaps(boxes[:, None], boxes), expected)


@pytest.mark.parametrize(
    ("recall", "expected"),
    [
        ([[50]], (50, 50, NAN)),
        ([[50, NAN], [40, 80]], (60, 62.5, 10)),
        ([[30, NAN, NAN], [60, 80, NAN], [30, 70, 20]], (40, 45, 20)),  # The first peaks midway.
        ([[30, NAN, NAN], [40, 80, NAN], [50, 80, 20]], (50, 140 / 3, -5)),  # It peaks last.
        ([[NAN, NAN, NAN], [NAN, 80, NAN], [NAN, 70, 20]], (45, 47.5, 10)),  # It has no queries.
    ],
)
def test_final_average_and_forgetting(recall, expected):
    assert summarise(np.array(recall, float)) == pytest.approx(expected, nan_ok=True)
