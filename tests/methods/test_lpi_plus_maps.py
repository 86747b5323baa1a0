"""LPI+ in retrieval: the maps of its embeddings, and the frozen model for unfamiliar images."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmark import api
from benchmark.engine.memo import expert_digest
from benchmark.errors import BenchmarkError
from benchmark.method import EmbeddedPairs
from benchmark.runs.results import Results
from methods import _hubness, _maps
from methods._familiarity import Familiarity
from methods._hubness import Hubness
from tests.methods.test_baselines import outputs
from tests.support import parts
from tests.support.commands import run

WIDTH = 8
ONE_MAP = {"options.frozen_maps": False, "options.hubness_weight": 0}


def turned_pairs(count):
    """Each image has two texts, whose first two coordinates are its own with a quarter turn."""
    images = F.normalize(torch.randn(count, WIDTH))
    image_of_text = torch.randperm(2 * count) // 2
    texts = images[image_of_text] + 0.05 * torch.randn(2 * count, WIDTH)
    texts[:, :2] = torch.stack([-texts[:, 1], texts[:, 0]], dim=1)
    return EmbeddedPairs(images, F.normalize(texts), image_of_text)


def fitted(pairs):
    maps = _maps.CentredMap(WIDTH), _maps.CentredMap(WIDTH)
    with torch.no_grad():
        _maps.fit_maps(*maps, pairs)
    return maps


def test_the_maps_reach_the_minimum_of_their_formula(monkeypatch):
    monkeypatch.setattr(_maps, "_ITERATIONS", 200)
    torch.manual_seed(0)
    images, texts, image_of_text = pairs = turned_pairs(30)
    changes = [own.change.clone().requires_grad_() for own in fitted(pairs)]
    mapped_images, mapped_texts = (
        F.normalize((rows - rows.mean(0)) @ (torch.eye(WIDTH) + change))
        for rows, change in zip((images, texts), changes, strict=True)
    )
    logits = 10 * mapped_texts @ mapped_images.T
    both_ways = logits.log_softmax(0) + logits.log_softmax(1)
    penalty = 5 / 30 * sum(change.square().sum() for change in changes)
    loss = -both_ways[range(60), image_of_text].mean() + penalty
    assert all(change.norm() > 0.1 for change in changes)
    assert all(gradient.norm() < 0.01 for gradient in torch.autograd.grad(loss, changes))


@pytest.mark.parametrize("images_at_once", [512, 64])
def test_the_maps_carry_over_to_other_pairs(images_at_once, monkeypatch):
    monkeypatch.setattr(_maps, "_IMAGES_AT_ONCE", images_at_once)
    torch.manual_seed(0)
    image_map, text_map = fitted(turned_pairs(300))
    images, texts, image_of_text = turned_pairs(100)

    def recall(scores):
        return (scores.argmax(1) == image_of_text).float().mean()

    assert recall(texts @ images.T) < 0.6
    assert recall(text_map(texts) @ image_map(images).T) > 0.9


@given(st.integers(1, 40), st.integers(1, 12))
def test_groups_keep_every_text_with_its_image(count, at_once):
    image_of_text = torch.arange(3 * count).flip(0) % count
    pairs = EmbeddedPairs(torch.arange(count), image_of_text, image_of_text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_maps, "_IMAGES_AT_ONCE", at_once)
        groups = _maps._groups(pairs)
    assert all(group.images[group.image_of_text].equal(group.texts) for group in groups)
    assert sum(len(group.texts) for group in groups) == 3 * count
    assert max(len(group.images) for group in groups) <= at_once


@settings(max_examples=10)
@given(st.integers(0, 2**31), st.integers(20, 200))
def test_new_images_of_a_task_are_familiar_even_if_it_has_fewer_than_dimensions(seed, count):
    torch.manual_seed(seed)
    spread = torch.linspace(0.1, 1, 64)
    is_familiar = Familiarity(64)
    is_familiar.fit(spread * torch.randn(count, 64))
    others = spread * torch.randn(200, 64)
    assert is_familiar(others).float().mean() > 0.98
    assert not is_familiar(others + 2).any()


@settings(max_examples=10)
@given(st.integers(0, 2**31), st.integers(2, 5))
def test_hubness_is_the_soft_maximum_over_queries_that_fall_into_few_clusters(seed, clusters):
    torch.manual_seed(seed)
    items, kinds = F.normalize(torch.randn(20, WIDTH)), torch.eye(WIDTH)[:clusters]
    sizes = torch.randint(6, 30, (clusters,))
    queries = F.normalize(
        kinds.repeat_interleave(sizes, 0) + 1e-4 * torch.randn(sizes.sum(), WIDTH)
    )
    hubness = Hubness(WIDTH)
    hubness.fit(-items, queries[:7])  # Nothing may stay of an inherited fit.
    hubness.fit(items, queries)
    direct = (30 * items @ queries.T).logsumexp(1) / 30
    assert_close(hubness(items), direct - direct.mean(), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("queries", "centres"), [(1, 1), (11, 1), (60, 10), (1000, 64)])
def test_hubness_keeps_far_fewer_centres_than_queries(queries, centres):
    torch.manual_seed(0)
    hubness = Hubness(WIDTH)
    hubness.fit(torch.eye(WIDTH), F.normalize(torch.randn(queries, WIDTH)))
    assert hubness.centres.any(1).sum() == centres
    assert hubness(torch.eye(WIDTH)).isfinite().all()


@given(st.integers(1, 100_000))
def test_thinning_keeps_a_small_task_whole_and_spans_a_large_one(count):
    kept = _hubness.thinned(torch.arange(count))
    assert min(count, 5_000) <= len(kept) <= 10_000
    assert count > 10_000 or len(kept) == count
    assert kept[0] == 0
    assert kept[-1] >= 0.999 * (count - 1)


def test_a_score_is_four_cosines_less_the_hubness_of_both(small):
    built = parts.build(small("clip", "lpi_plus"))
    expert, examples = built.learn(built.dataset.tasks[0]), built.examples("test")[:4]
    frozen_images, frozen_texts = outputs(built, None, examples)
    updated_images, updated_texts = outputs(built, expert.train(), examples)
    expert.eval().is_familiar.limit.fill_(torch.inf)

    def learned(updated, own_map, frozen, frozen_map):
        return torch.cat([8**0.5 * updated, own_map(updated), frozen_map(frozen)], dim=1) / 10**0.5

    images = learned(updated_images, expert.image_map, frozen_images, expert.frozen_image_map)
    texts = learned(updated_texts, expert.text_map, frozen_texts, expert.frozen_text_map)
    of_texts, of_images = expert.text_hubness(texts), expert.image_hubness(images)
    hubness = of_texts.clamp(-1 / 8, 1 / 8)[:, None] + of_images.clamp(-1 / 8, 1 / 8)
    assert hubness.abs().max() > 1e-3
    assert expert.frozen_text_map.change.any()
    refined_images = expert.refine_embeddings("image", updated_images, frozen_images)
    refined_texts = expert.refine_embeddings("text", updated_texts, frozen_texts)
    expected = texts @ images.T + 0.1 * frozen_texts @ frozen_images.T - 0.5 * hubness
    assert_close(refined_texts @ refined_images.T, expected)
    assert_close(refined_texts.square().sum(1), torch.full((4,), 2.125))
    assert_close(refined_images.square().sum(1), torch.full((4,), 1.135))

    expert.is_familiar.limit.zero_()
    unfamiliar = F.normalize(expert.refine_embeddings("image", updated_images, frozen_images))
    assert_close(refined_texts @ unfamiliar.T, frozen_texts @ frozen_images.T)


def test_with_one_map_a_score_is_three_cosines_and_an_unfamiliar_images_is_the_frozen_one(small):
    built = parts.build(small("clip", "lpi_plus", **ONE_MAP))
    expert, examples = built.learn(built.dataset.tasks[0]), built.examples("test")[:4]
    frozen_images, frozen_texts = outputs(built, None, examples)
    frozen = frozen_texts @ frozen_images.T
    images, texts = outputs(built, expert.train(), examples)
    mapped = expert.text_map(texts) @ expert.image_map(images).T
    learned = (4 * texts @ images.T + mapped) / 5

    expert.eval().is_familiar.limit.fill_(torch.inf)
    images, texts = outputs(built, expert, examples)
    assert_close(texts @ images.T, (0.1 * frozen + learned) / (2 * 1.01) ** 0.5)
    expert.is_familiar.limit.zero_()
    images, texts = outputs(built, expert, examples)
    assert_close(texts @ images.T, frozen / 2**0.5)


def test_an_untrained_expert_ranks_as_the_frozen_model_does(small):
    built = parts.build(small("clip", "lpi_plus"))
    expert, examples = built.begin().eval(), built.examples("test")[:4]
    frozen_images, frozen_texts = outputs(built, None, examples)
    images, texts = outputs(built, expert, examples)
    lengths = (2.125 * 1.135) ** 0.5  # of a text's embedding and an image's, before scaling
    assert_close(texts @ images.T, 1.1 / lengths * frozen_texts @ frozen_images.T)


@pytest.mark.parametrize("similar", [(), (0,), (0, 1)])
def test_a_task_starts_from_the_latest_expert_that_finds_its_images_familiar(small, similar):
    three_tasks = {"dataset.task_names": "[vehicle, animal, food]"}
    built = parts.build(small("clip", "lpi_plus", **three_tasks))
    earlier = [built.learn(task) for task in built.dataset.tasks[:2]]
    for number, own in enumerate(earlier):
        own.is_familiar.limit.fill_(torch.inf if number in similar else 0)
    expert = built.begin(built.dataset.tasks[2])
    built.trainer(expert)
    if similar:
        assert expert_digest(expert) == expert_digest(earlier[similar[-1]])
    assert any(up.any() for up in expert.up.values()) == bool(similar)


def test_pairs_give_each_text_its_own_image(small):
    built = parts.build(small("siglip", "lora"))
    expert, examples = built.learn(built.dataset.tasks[0]), built.examples()
    again = [examples[0]._replace(text=examples[2].text), examples[3]]
    examples += again
    pairs = built.data().pairs(expert)
    images, texts = outputs(built, expert, examples)
    assert len(pairs.images) == len(examples) - 2
    assert_close(pairs.images[pairs.image_of_text], images)
    assert_close(pairs.texts, texts)
    pairs = built.data().pairs(None)
    assert_close([pairs.images[pairs.image_of_text], pairs.texts], outputs(built, None, examples))

    built = parts.build(small("owlvit", "lora"))
    expert = built.begin()
    with pytest.raises(BenchmarkError, match="has_boxes"):
        built.data().pairs(expert)


def test_the_frozen_model_can_serve_beside_wider_embeddings(small):
    Path("never.py").write_text(
        "import torch\n"
        "from benchmark.routing import NO_TASK, Router\n"
        "class TextsToNoTask(Router):\n"
        "    def route(self, features):\n"
        "        return torch.full((len(features),), NO_TASK if self.modality == 'text' else 0)\n"
    )
    results = Results(run(flags := small("clip", "lpi_plus", router="never.py")))
    frozen = Results(run(small("clip", "zero_shot"), "frozen"))
    ranks, expected = (own.outcome(1, "test", "i2t", "rank") for own in (results, frozen))
    assert ranks.tolist() == expected.tolist()

    model = api.load(results.folder, router="never.py", weights=flags["weights"])
    picture = parts.build(flags).examples()[0].picture.open()
    embeddings = model.embed_texts("a car"), model.embed_images(picture), model.embed_images([])
    assert len({rows.shape[1] for rows in embeddings}) == 1


def test_tables_count_the_maps_as_trained(small):
    with_maps, without = (
        parts.build(small("clip", "lpi_plus", **{"options.maps": maps})).begin()
        for maps in (True, False)
    )
    width = len(with_maps.image_map.mean)
    assert with_maps.count_trained() - without.count_trained() == 4 * width * (width + 1)
