"""What is particular to LPI+: inherited experts, its last layers, and words that point."""

import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmark.data.examples import Text
from benchmark.engine.memo import expert_digest
from benchmark.method import Setup
from benchmark.runs.results import Results
from methods._places import PlacedUpdates
from tests.engine.test_training import gradient
from tests.methods.test_baselines import outputs
from tests.support import parts
from tests.support.commands import call, run
from tests.support.parts import BACKBONES, relative_error

UPDATES_ALONE = {"options.maps": False, "options.mlp": False}


@pytest.mark.parametrize("backbone", BACKBONES)
def test_it_starts_at_zero_shot_and_adapts_only_the_last_layers(small, backbone):
    built = parts.build(small(backbone, "lpi_plus", **{"options.layers": 2} | UPDATES_ALONE))
    expert, examples, layers = built.begin(), built.examples()[:2], built.backbone.layers
    assert_close(outputs(built, expert, examples), outputs(built, None, examples), atol=0, rtol=0)
    assert built.backbone.layer_of.keys() == built.backbone.projections.keys()
    assert {built.backbone.layer_of[name] for name in expert.adapted} == {layers - 2, layers - 1}
    assert len(expert.adapted) * layers == 2 * len(built.backbone.projections)


@pytest.mark.parametrize("inherit", [True, False])
def test_a_task_trains_a_copy_of_the_previous_expert(small, inherit):
    built = parts.build(small("owlvit", "lpi_plus", **{"options.inherit": inherit}))
    built.trainer(first := built.begin()).run_epoch(0, lambda _: None)
    learned, second = expert_digest(first), built.begin(built.dataset.tasks[1])
    assert (expert_digest(second) == learned) == inherit
    built.trainer(second).run_epoch(0, lambda _: None)
    assert expert_digest(first) == learned != expert_digest(second)


@given(st.integers(0, 2**31), st.integers(0, 1))
def test_a_word_favours_its_side_and_by_a_bounded_amount(seed, axis):
    torch.manual_seed(seed)
    expert = PlacedUpdates(Setup({"text": 3}, 1, 1, 1, frozenset(), {}, {}, {}, True), 1, gain=2)
    expert.direction.data[0, axis] = -1
    boxes, logits = torch.rand(1, 9, 4), torch.randn(1, 9)
    pointing, other, padding = 5 * torch.eye(3)[0], torch.eye(3)[1], torch.zeros(3)
    added = expert.rescore(boxes, logits, torch.stack([pointing, other, padding])[None])[0]
    assert (added[boxes[0, :, axis::2].sum(1).argsort()].diff() <= 0).all()
    assert added.abs().max() <= 2
    assert not expert.rescore(boxes, logits, other[None, None]).any()


@pytest.mark.parametrize("backbone", ["owlvit", "glip"])
def test_an_expert_rescores_with_the_words_alone_and_moves_the_best_box(small, backbone):
    built = parts.build(small(backbone, "lpi_plus"))
    expert, picture, seen = built.begin(), built.examples()[0].picture, []

    def best_x(push):
        def rescore(boxes, logits, words):
            seen.append(words.any(-1).sum(1).tolist())
            return push * (boxes[..., 0::2].mean(-1) - 0.5)

        expert.rescore = rescore
        inputs = [(picture, Text("a")), (picture, Text("a b c"))]
        return built.track.outputs("image", inputs, expert)[:, 0, 0:4:2].mean(1)

    assert (best_x(-50) < 0.5).all()
    assert (best_x(50) > 0.5).all()
    assert seen == [[1, 3], [1, 3]]


@pytest.mark.parametrize("backbone", ["owlvit", "glip"])
def test_micro_batches_give_the_whole_batchs_gradient(small, backbone):
    whole, parted = (
        gradient(small(backbone, "lpi_plus", **{"train.micro_batch": n}), 2)[1] for n in (2, 1)
    )
    assert relative_error(parted, whole) < 1e-3


def test_predict_routes_and_scores_as_the_run_did(small):
    results = Results(run(flags := small("owlvit", "lpi_plus")))
    query = parts.build(flags).examples("test")[0]
    query.picture.open().save("0.png")
    _, out, _ = call("predict", "run", image="0.png", text=query.text.words, precision="fp32")
    answer, (route, score) = (
        json.loads(out),
        (results.outcome(1, "test", "box", name)[0] for name in ("route", "score")),
    )
    assert answer["task"] == results.tasks[route]
    assert answer["boxes"][0]["score"] == pytest.approx(score, abs=1e-4)
