"""What is particular to L2P, DualPrompt, LoRA and the two controls."""

import json

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from benchmark.runs.results import Results
from tests.engine.test_training import gradient
from tests.support import parts
from tests.support.commands import call, rows, run
from tests.support.marks import slow_unless
from tests.support.parts import BACKBONES, MINIATURE_BACKBONES, relative_error


def outputs(built, expert, examples):
    track, features = built.track, built.features(expert, examples)
    return [
        track.outputs(m, [track.input_of(e, m)[1] for e in examples], expert, features.get(m))
        for m in track.directions
    ]


@pytest.mark.parametrize("backbone", BACKBONES)
@torch.no_grad()
def test_lora_starts_at_zero_shot_and_equals_its_merged_weights(small, backbone, monkeypatch):
    built = parts.build(small(backbone, "lora"))
    expert, examples = built.begin(), built.examples()[:2]
    frozen = outputs(built, None, examples)
    assert_close(outputs(built, expert, examples), frozen, atol=0, rtol=0)
    for up in expert.up.values():
        up.normal_(0, 0.02)
    adapted = outputs(built, expert, examples)
    monkeypatch.setattr(built.backbone.runtime, "_kernels", torch.no_grad())  # They keep copies.
    parts.forget_backbone()
    for name, weight in built.backbone.projections.items():
        weight += expert.up[name] @ expert.down[name]
    assert_close(outputs(built, None, examples), adapted, atol=1e-3, rtol=0)
    assert not any(a.allclose(b, atol=1e-3) for a, b in zip(adapted, frozen, strict=True))
    per_layer = 4 + 4 if backbone in ("owlvit", "siglip") else 2 + (4 if backbone == "glip" else 2)
    assert len(expert.up) == per_layer * built.backbone.layers


@pytest.mark.parametrize("backbone", slow_unless(MINIATURE_BACKBONES, BACKBONES))
def test_l2p_picks_for_each_query_alone(small, backbone):
    built = parts.build(small(backbone, "l2p"))
    expert, (a, b, c) = built.begin(), built.examples()[:3]
    examples = [a, b, c._replace(picture=a.picture)]
    for modality, features in built.features(expert, examples).items():
        expert.key[modality].data[:3] = features + 1e-4 * torch.randn_like(features)
        assert expert.nearest(modality, features)[1][:2, 0].unique().numel() == 2
    for pool in expert.pool.values():
        pool.data *= 50
    alone = zip(*(outputs(built, expert, [example]) for example in examples), strict=True)
    assert_close(outputs(built, expert, examples), list(map(torch.cat, alone)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("method", ["l2p", "dual_prompt", "lora"])
@pytest.mark.parametrize("backbone", slow_unless(MINIATURE_BACKBONES, BACKBONES))
def test_micro_batches_give_the_whole_batchs_gradient(small, backbone, method):
    whole, parted = (
        gradient(small(backbone, method, **{"train.micro_batch": n}), 2) for n in (2, 1)
    )
    assert relative_error(parted[1], whole[1]) < 1e-3


def weights(folder):
    return [load_file(path) for path in sorted(folder.glob("weights/*"))]


def test_dual_prompts_later_task_moves_the_shared_prompt_for_the_earlier_one(small):
    folder = run(small("owlvit", "dual_prompt"))
    first, second = weights(folder)
    assert not first["expert.shared.text"].equal(second["expert.shared.text"])
    assert_close(first["keys.image"] * first["expert.key.image"].norm(), first["expert.key.image"])
    before, after = (Results(folder).outcome(s, "test", "box", "true_task_iou") for s in (0, 1))
    assert (before != after[: len(before)]).any()


def test_dual_prompts_keys_reach_their_tasks_features_in_a_hundred_steps(small):
    built = parts.build(small("clip", "dual_prompt"))
    expert = built.begin()
    features = built.features(expert, built.examples())
    optimizer = torch.optim.AdamW(expert.key.parameters(), lr=0.003)
    for _ in range(100):
        optimizer.zero_grad()
        built.method.extra_losses(built.task, features)["key"].backward()
        optimizer.step()
    for modality, key in expert.routing_keys().items():
        assert torch.cosine_similarity(key, features[modality].mean(0), dim=0) > 0.99


@pytest.mark.parametrize(("method", "stages"), [("sequential", {"0", "1"}), ("joint", {"0"})])
def test_the_controls_train_one_prompt_in_turn_or_at_once(small, method, stages):
    folder = run(small("siglip", method))
    first, second = weights(folder)
    assert first["expert.depth"].equal(second["expert.depth"]) == (method == "joint")
    assert {row["stage"] for row in rows(folder / "losses.csv")} == stages
    assert {row["phase"]: row["items"] for row in rows(folder / "timing.csv")}["train"] == "16"
    assert rows(folder / "routing.csv") == []
    assert ("not continual" in Results(folder).provenance.label) == (method == "joint")
    assert call("report", folder, out="report")[0] == 0


def test_joint_lora_trains_one_set_of_updates_on_all_tasks_at_once(small):
    folder = run(small("siglip", "joint_lora"))
    first, second = weights(folder)
    assert any(values.any() for name, values in first.items() if name.startswith("expert.up."))
    assert all(values.equal(second[name]) for name, values in first.items())
    assert {row["phase"]: row["items"] for row in rows(folder / "timing.csv")}["train"] == "16"
    assert Results(folder).provenance.label == "Joint LoRA, not continual"


@pytest.mark.parametrize("method", ["l2p", "dual_prompt", "lora"])
def test_predict_gives_the_runs_own_best_box(small, method):
    results = Results(run(flags := small("owlvit", method)))
    query = parts.build(flags).examples("test")[0]
    query.picture.open().save("0.png")
    _, out, _ = call("predict", "run", image="0.png", text=query.text.words, precision="fp32")
    expected = results.outcome(1, "test", "box", "score")[0]
    assert json.loads(out)["boxes"][0]["score"] == pytest.approx(expected, abs=1e-4)
