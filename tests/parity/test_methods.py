"""Each method on GLIP against the authors' code, through the objects that `run` uses."""

import pytest
import torch
from torch.testing import assert_close

from benchmark.backbones.glip import atss
from benchmark.backbones.glip.anchors import Anchors
from benchmark.backbones.glip.bert import valid_tokens
from benchmark.backbones.grounding import Pairs
from benchmark.data.examples import SUPER_CATEGORIES
from benchmark.tracks.grounding import GroundingBatch
from tests.parity.comparisons import as_maps, assert_same_boxes
from tests.parity.conftest import ENTRIES
from tests.support.parts import relative_error

pytestmark = pytest.mark.parity


def prepared(case, run):
    expert = [case.begin(run, index) for index in range(case.task + 1)][-1]
    pairs = Pairs(case.pixels(), run.backbone.tokens(case.texts, expert), None)
    return expert, run.backbone.runtime.upload(pairs)


def sampled(maps, parts, channel_step=1):
    step = max(1, maps.shape[2] // parts)
    return maps[:, ::channel_step, ::step, ::step].cpu()


def test_the_seeded_values_are_the_cases(case, glip_weights):
    tensors = torch.load(glip_weights(case.salt), mmap=True)["model"] | {
        "module.image": case.network_input()
    }
    checked = {n: v for n, v in case.described["check_values"].items() if f"module.{n}" in tensors}
    assert checked
    for name, values in checked.items():
        assert tensors[f"module.{name}"].flatten()[:3].tolist() == pytest.approx(values, abs=1e-6)


def test_tokens_and_routing_feature(case, paper_run):
    run = paper_run("zero_shot")
    _, pairs = prepared(case, run)
    for row, sample in enumerate(case.samples):
        assert pairs.tokens.ids[row, : pairs.tokens.lengths[row]].tolist() == sample["input_ids"]
        assert (
            pairs.tokens.positive[row].nonzero()[:, 0].tolist() == sample["positive_token_indices"]
        )
    feature = run.backbone.encode("image", pairs.pixels, None)
    assert_close(feature.cpu(), case.arrays("zero_shot")["route"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("method", ENTRIES)
@torch.no_grad()
def test_features_and_boxes(case, paper_run, method):
    run, expected, seen = paper_run(method), case.arrays(method), {}
    expert, pairs = prepared(case, run)
    model = run.backbone.model
    watched = {"stage0": model.swin.features[1][-1], "pyramid": model.pyramid, "head": model.head}
    hooks = [
        module.register_forward_hook(lambda _, ins, out, name=name: seen.update({name: (ins, out)}))
        for name, module in watched.items()
    ]
    found = run.backbone.detect(run.backbone.predictions(pairs, expert), pairs.tokens).cpu()
    for hook in hooks:
        hook.remove()

    (tower, _, text, _), (logits, deltas, centerness) = seen["head"]
    longest, valid = int(pairs.tokens.lengths.max()), valid_tokens(pairs.tokens)
    stages = [stage.permute(0, 3, 1, 2) for stage in (seen["stage0"][1], *seen["pyramid"][0][0])]
    actual = {"text": (text * valid[..., None])[:, :longest, ::4].cpu()}
    for name, maps in {"swin": stages, "fpn": seen["pyramid"][1], "tower": as_maps(tower)}.items():
        actual |= {f"{name}.{level}": sampled(x, 7, 8) for level, x in enumerate(maps)}
    logits = (logits * valid[:, None])[..., :longest]
    for name, cells in {"logits": logits, "reg": deltas, "ctr": centerness[..., None]}.items():
        actual |= {f"{name}.{level}": sampled(x, 14) for level, x in enumerate(as_maps(cells))}
    assert_close(actual, {name: expected[name] for name in actual}, atol=5e-4, rtol=0)
    found[..., :4] *= 448
    for row, boxes in enumerate(found):
        assert_same_boxes(boxes, expected[f"boxes.{row}"], expected[f"scores.{row}"])


def assert_gradients(expert, method, expected, prefix, tolerance):
    for name, parameter in expert.named_parameters():
        entry = ENTRIES[method][name][0]
        if f"{prefix}.{entry}" not in expected:
            assert parameter.grad is None or not parameter.grad.any(), name
            continue
        step = 16 if entry in ("maple.text", "maple.proj.weight") else 1
        assert (
            relative_error(parameter.grad[..., ::step], expected[f"{prefix}.{entry}"]) < tolerance
        ), name


@pytest.mark.parametrize("method", ENTRIES)
def test_losses_and_gradients(case, paper_run, method):
    run, expected = paper_run(method), case.arrays(method)
    expert, pairs = prepared(case, run)
    anchors = Anchors(run.backbone.anchors.boxes.cpu(), run.backbone.anchors.counts)
    matches = run.backbone.runtime.upload(atss.match(case.boxes, anchors))
    batch = GroundingBatch(pairs, matches, case.boxes, case.texts)
    if expert is None:
        unweighted = run.backbone.losses(run.backbone.predict(pairs, None), pairs.tokens, matches)
        losses = {name: 0.8 * loss for name, loss in unweighted.items()}
    else:
        trainer = run.trainer(expert)
        losses = trainer.gradients.compute(batch)
        if extra := run.method.extra_losses(trainer.task, {}):
            totals = [parameter.grad for parameter in expert.parameters()]
            expert.zero_grad()
            sum(extra.values()).backward()
            assert_gradients(expert, method, expected, "grad_aux", 1e-4)
            for parameter, total in zip(expert.parameters(), totals, strict=True):
                parameter.grad = total if parameter.grad is None else total - parameter.grad
        assert_gradients(expert, method, expected, "grad_det", 2e-2)
    actual = {
        f"loss.{name.replace('alignment', 'align')}": loss.item() for name, loss in losses.items()
    }
    wanted = {name: loss.item() for name, loss in expected.items() if name.startswith("loss.")}
    assert actual == pytest.approx(wanted, rel=1e-4)


def test_the_gradient_of_the_box_losses_alone(case, paper_run):
    run = paper_run("lpi_p")
    expert, pairs = prepared(case, run)
    anchors = Anchors(run.backbone.anchors.boxes.cpu(), run.backbone.anchors.counts)
    matches = run.backbone.runtime.upload(atss.match(case.boxes, anchors))
    losses = run.backbone.losses(run.backbone.predict(pairs, expert), pairs.tokens, matches)
    (0.8 * (losses["box"] + losses["centerness"])).backward()
    assert_gradients(expert, "lpi_p", case.arrays("lpi_p"), "grad_loc", 2e-2)


def test_prompt_losses_over_all_twelve_tasks(case, paper_run):
    run, expected = paper_run("lpi_m"), case.arrays("prompt_losses")
    related = run.method.setup.related
    matrix = [[a == b or {a, b} in related for b in SUPER_CATEGORIES] for a in SUPER_CATEGORIES]
    assert matrix == expected["related"].bool().tolist()
    losses = []
    for index, task in enumerate(SUPER_CATEGORIES):
        expert = case.begin(run, index)
        if index == case.task:
            prompts = expert.prompts()
            assert_close(prompts["image"][..., ::8].cpu(), expected["prompt.visual"])
            assert_close(prompts["text"][..., ::32].cpu(), expected["prompt.text"])
        if index:
            losses.append(run.method.extra_losses(task, {})["task"])
        if index == 7:
            losses[-1].backward()
            assert_gradients(expert, "lpi_m", expected, "grad_task7", 1e-4)
    assert [loss.item() for loss in losses] == pytest.approx(
        expected["loss.task"].tolist(), rel=1e-4
    )


@pytest.mark.parametrize(
    ("method", "count"),
    [("s_prompts", 13_824), ("maple", 775_008), ("lpi_m", 3_620), ("lpi_p", 12_364)],
)
def test_parameters_per_task(paper_run, method, count):
    assert sum(parameter.numel() for parameter in paper_run(method).begin().parameters()) == count
