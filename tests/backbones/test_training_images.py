"""What is kept between epochs changes no result."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from benchmark.backbones.keep_budget import KeepBudget
from benchmark.backbones.training_images import TrainingImages
from benchmark.data import decoding
from benchmark.data.examples import Text
from benchmark.engine.batches import Batches
from tests.engine.test_method_state import stop_before_epoch
from tests.support import formats, parts
from tests.support.commands import results_of, run
from tests.support.marks import slow_unless
from tests.support.parts import BACKBONES, MINIATURE_BACKBONES, relative_error


@pytest.mark.parametrize("recipe", ["standard", "paper"])
def test_kept_photos_have_the_same_bits_within_any_budget(small, recipe, monkeypatch):
    formats.save_photos(Path("data"))
    for item in formats.ITEMS:  # Large enough to be decoded at several sizes.
        formats.photo(item.id, (800, 600)).save(Path("data") / item.path())
    own = {"suite": formats.own_suite("retrieval"), "data": formats.table(Path("data"))}
    decode, decoded, found, counts = decoding.decode, [], [], []
    monkeypatch.setattr(decoding, "decode", lambda *given: decoded.append(1) or decode(*given))
    for gigabytes in (0, 0.00004, 1):
        built = parts.build(small("clip", **own, recipe=recipe, epochs=4, keep_gb=gigabytes))
        images = TrainingImages(built.backbone, KeepBudget(built.backbone))
        decoded.clear()
        found.append(
            [images.load([e.picture for e in built.examples()], seed) for seed in range(4)]
        )
        counts.append(len(decoded))
    assert_close(found[0], found[1], atol=0, rtol=0)
    assert_close(found[0], found[2], atol=0, rtol=0)
    assert counts[0] >= counts[1] > counts[2]


@pytest.mark.parametrize("backbone", slow_unless(MINIATURE_BACKBONES, BACKBONES))
def test_kept_activations_give_the_inputs_gradient(small, backbone):
    flags = {"epochs": 2, "options.layers": 2, "dataset.train_cap": 3, "eval.batch_size": 1}
    built = parts.build(small(backbone, "lpi_plus", **flags))
    if not built.track.has_boxes:
        # A batch's texts are then both longer and shorter than kept ones.
        examples = built.examples()
        examples[:2] = [
            examples[n]._replace(text=Text(words)) for n, words in enumerate(["a", "a c"])
        ]
        examples += [examples[2]._replace(text=Text(n * "b ")) for n in (9, 10)]
    expert = built.begin()
    trainer = built.trainer(expert)
    batches = trainer.batches

    def gradient():
        gradients = []
        for rows in ([1, 0], [0, -1]):
            trainer.gradients.compute(batches.batch(rows, 0, expert))
            gradients += [parameter.grad.flatten() for parameter in expert.parameters()]
        return torch.cat(gradients)

    expected = gradient()
    batches.keep_activations(expert)
    assert batches.kept_images.of_images(built.examples()).layer == built.backbone.layers - 2
    assert bool(batches.kept_texts) != built.track.has_boxes
    assert relative_error(gradient(), expected) < 1e-3


@pytest.mark.parametrize(
    ("other", "keeps_texts"),
    [
        ({"train.mirror": True}, True),
        ({"keep_gb": 1e-6}, False),
        ({"epochs": 1}, False),
        ({"options.layers": 3}, False),
    ],
)
def test_activations_are_not_kept_where_they_vary_do_not_fit_or_do_not_pay(
    small, other, keeps_texts
):
    built = parts.build(small("siglip", "lpi_plus", **{"epochs": 2, "options.layers": 1} | other))
    batches = Batches(built.track, built.examples(), {})
    batches.keep_activations(built.begin())
    assert not batches.kept_images
    assert bool(batches.kept_texts) == keeps_texts


def test_the_towers_share_one_budget(small):
    def keep_within(gigabytes):
        flags = {"epochs": 2, "options.layers": 1, "keep_gb": gigabytes}
        built = parts.build(small("siglip", "lpi_plus", **flags))
        batches = Batches(built.track, built.examples(), {})
        batches.keep_activations(built.begin())
        return batches

    both = keep_within(1)
    assert both.kept_images
    assert both.kept_texts
    bytes_of_both = 1e9 - both.budget.bytes_left
    one = keep_within((bytes_of_both - 1) / 1e9)
    assert one.kept_images
    assert not one.kept_texts


def test_a_run_on_kept_activations_resumes_to_the_same_bits(small, monkeypatch):
    flags = small("siglip", "lpi_plus", epochs=2, batch_size=3, **{"options.layers": 1})
    stop_before_epoch(1, flags, monkeypatch)
    assert results_of(run(flags)) == results_of(run(flags, "whole"))
