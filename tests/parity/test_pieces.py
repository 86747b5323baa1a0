"""GLIP's preprocessing, deformable convolution, matching and post-processing, each alone."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch.testing import assert_close

from benchmark.backbones.glip import atss
from benchmark.backbones.glip.anchors import Anchors, best_boxes
from benchmark.backbones.glip.bert import valid_tokens
from benchmark.backbones.glip.deform import Sampling, neighbours_of_taps, read_taps
from benchmark.backbones.glip.geometry import read_flat
from benchmark.backbones.glip.head import Predictions, as_cells
from tests.parity.comparisons import assert_same_boxes
from tests.support import seeded

pytestmark = pytest.mark.parity


def stored(name):
    with np.load(seeded.PARITY_DATA / name) as arrays:
        return {key: torch.from_numpy(arrays[key]) for key in arrays}


def test_the_deformable_convolution_reads_larger_offsets_as_flat_memory(device):
    expected = {name: value.float().to(device) for name, value in stored("deform.npz").items()}
    image, offsets, mask = (
        expected[n].clone().requires_grad_() for n in ("input", "offset", "mask")
    )
    weight = expected["weight"].permute(0, 2, 3, 1).flatten(1)
    sampling = Sampling(*(tensor.to(device) for tensor in Sampling.of_map(3, 4, stride=1)))
    fields = (torch.stack([read_flat(x, 12) for x in planes], dim=1) for planes in (offsets, mask))
    cells = read_taps(as_cells([image]), *neighbours_of_taps(sampling, *fields)) @ weight.T
    output = cells.permute(1, 2, 0).unflatten(2, (3, 4))
    output.backward(expected["grad_output"])
    actual = {
        "output": output,
        "grad_input": image.grad,
        "grad_offset": offsets.grad,
        "grad_mask": mask.grad,
    }
    assert_close(actual, {name: expected[name] for name in actual}, atol=1e-4, rtol=0)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize(("name", "shape"), [("small", (37, 53)), ("large", (480, 640))])
def test_preprocessing(paper_run, name, shape, mirrored):
    backbone, expected = paper_run("zero_shot").backbone, stored("preprocess.npz")
    suffix = "_flipped" if mirrored else ""
    image = Image.fromarray(
        seeded.stream("A", f"preprocess.{name}").randint(0, 256, (*shape, 3)).astype(np.uint8)
    )
    pixels = backbone.pixels([ImageOps.mirror(image) if mirrored else image])
    bgr = backbone.normalise(backbone.runtime.upload(pixels)).flip(1)[0, :, ::11, ::11].cpu()
    error = (bgr - expected[f"{name}.tensor{suffix}"]).abs()
    assert error.max() <= 0.018  # Another Pillow may move a pixel by one level.
    assert error.quantile(0.99) <= 1e-4
    box, size = expected[f"{name}.xywh"].float().view(1, 4), torch.tensor([image.size]).float()
    truth = backbone.targets(box, size, torch.tensor([mirrored])).truth
    assert_close(truth[0], expected[f"{name}.box{suffix}"].float().flatten(), atol=1e-4, rtol=0)


@pytest.fixture
def head(case, paper_run):
    backbone, expected = paper_run("zero_shot").backbone, case.arrays("head_full")
    logits, deltas, centerness = (
        as_cells([expected[f"{name}.{level}"] for level in range(5)]).transpose(0, 1)
        for name in ("logits", "reg", "ctr")
    )
    anchors = Anchors(backbone.anchors.boxes.cpu(), backbone.anchors.counts)
    tokens = backbone.tokens(case.texts, None)
    logits = F.pad(logits, (0, tokens.positive.shape[1] - logits.shape[2]))  # as a GPU pads texts
    return expected, Predictions(logits, deltas, centerness[..., 0]), tokens, anchors


@pytest.mark.parametrize("variant", ["", "_low"])
def test_post_processing(head, variant):
    expected, predictions, tokens, anchors = head
    if variant:
        shifted = predictions.logits - expected["low_shift"].float()[:, None, None]
        predictions = predictions._replace(logits=shifted)
    for row, found in enumerate(best_boxes(predictions, tokens.positive, anchors, 448, 100)):
        assert_same_boxes(
            found, expected[f"boxes{variant}.{row}"], expected[f"scores{variant}.{row}"]
        )


def test_matching_and_losses(case, head):
    expected, predictions, tokens, anchors = head
    matches = atss.match(case.boxes, anchors)
    for row, (candidates, positive) in enumerate(
        zip(matches.candidates, matches.positive, strict=True)
    ):
        assert sorted(candidates[positive > 0].tolist()) == sorted(
            expected[f"positives.{row}"].tolist()
        )
    losses = atss.detection_losses(
        predictions, matches, tokens.positive, valid_tokens(tokens), anchors.boxes
    )
    assert len(losses) == 3
    for name, loss in losses.items():
        assert 0.8 * loss.item() == pytest.approx(expected[f"loss.{name}"].item(), rel=1e-4)
