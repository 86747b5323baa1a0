"""The `paper` recipe on the released CLIP ViT-B/16, against the authors' retrieval code."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from benchmark.config.resolve import resolve
from benchmark.data.examples import SUPER_CATEGORIES, Text
from benchmark.data.selection import clean_caption
from benchmark.engine.batches import Batches
from benchmark.engine.training import Trainer
from benchmark.tracks.retrieval import RetrievalBatch
from tests.support import parts, seeded
from tests.support.parts import relative_error

SALT = "R"
FLAGS = {"suite": "tiny-retrieval", "backbone": "clip", "recipe": "paper"}


@pytest.fixture(scope="module")
def expected():
    return dict(np.load(seeded.PARITY_DATA / "retrieval.npz"))


@pytest.fixture
def built(monkeypatch):
    built = parts.build(FLAGS | {"method": "lpi_p", "precision": "fp32", "device": "cpu"})
    monkeypatch.setattr(built.backbone, "normalise", lambda pixels: pixels)  # They are already.
    return built


def images():
    coarse = seeded.normal(SALT, "images.coarse", (3, 3, 7, 7))
    blocks = coarse.repeat_interleave(32, 2).repeat_interleave(32, 3)
    return 0.8 * blocks + 0.6 * seeded.normal(SALT, "images.fine", (3, 3, 224, 224))


def texts(expected):
    rule = resolve(FLAGS | {"method": "lpi_p"}).dataset.clean_captions
    return [Text(clean_caption(str(caption), rule)) for caption in expected["captions"]]


def test_captions_are_cleaned_as_theirs(expected):
    assert [text.words for text in texts(expected)] == [f"{c}." for c in expected["cleaned"]]
    assert clean_caption("Word " * 40, "authors") == "word " * 29 + "word."


@torch.no_grad()
def test_the_routing_features(built, expected):
    backbone = built.backbone
    inputs = {"image": images(), "text": backbone.tokens(texts(expected), None)}
    for modality, name in {"image": "unprompted_image", "text": "unprompted_text_16"}.items():
        features = backbone.encode(modality, inputs[modality], None)
        assert_close(features.numpy(), expected[name], atol=1e-5, rtol=0)


def test_lpi_on_the_fifth_task(built, expected):
    for number, task in enumerate(SUPER_CATEGORIES[:5]):
        expert = built.begin(task)
        for name, factor in expert.named_parameters():
            factor.data = seeded.normal(SALT, f"task{number}.{name}", factor.shape, std=0.5)
    inputs = {"image": images(), "text": built.backbone.tokens(texts(expected), expert)}
    for modality in inputs:
        features = built.backbone.encode(modality, inputs[modality], expert).detach()
        assert_close(features.numpy(), expected[f"{modality}_features"], atol=1e-5, rtol=0)

    trainer = Trainer(built.method, task, expert, Batches(built.track, built.examples(), {}))
    own = torch.eye(3, dtype=bool)
    losses = trainer.gradients.compute(RetrievalBatch(inputs, own, own & ~own, {}, ()))
    for ours, theirs in {"contrastive": "base", "alignment": "alignment", "task": "task"}.items():
        assert losses[ours].item() == pytest.approx(expected[f"loss.{theirs}_loss"], rel=1e-4)
    for name, factor in expert.named_parameters():
        assert relative_error(factor.grad, expected[f"grad.{name}"]) < 1e-3, name


def test_the_recipe_has_their_training_settings():
    lpi, s_prompts, l2p, zero_shot = (
        resolve({"suite": "coco", "recipe": "paper", "method": method})
        for method in ("lpi_p", "s_prompts", "l2p", "zero_shot")
    )
    assert [(s.epochs, s.batch_size) for s in (lpi, s_prompts, l2p)] == [
        (10, 64),
        (10, 128),
        (5, 16),
    ]
    assert (lpi.train.optimizer, lpi.train.rate, lpi.train.weight_decay) == ("sgd", 0.05, 2e-4)
    assert (lpi.train.warmup_steps, lpi.train.crop, lpi.eval.match) == (0, 0.08, "pair")
    assert (lpi.model.filler_words, zero_shot.model.filler_words) == (16, 10)
    assert l2p.options == {"pool_size": 12, "picks": 4, "key_weight": 0, "prompt_text": False}


def test_their_l2p_prompts_the_image_alone_and_leaves_its_keys(small):
    built = parts.build(small("clip", "l2p", recipe="paper"))
    expert = built.begin()
    losses = built.trainer(expert).gradients.compute(built.batch(expert, 3))
    assert list(losses) == ["contrastive"]
    reached = {name: p.grad is not None for name, p in expert.named_parameters()}
    assert reached == {"pool.image": True, "key.image": False}
    assert expert.pool["image"].shape[:2] == (12, 4)
