"""Each method that changes sites, against a direct computation of its formula."""

from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F
from scipy.stats import multivariate_normal
from sklearn.covariance import OAS
from torch.testing import assert_close
from transformers import SiglipModel

from benchmark.engine.memo import expert_digest
from benchmark.method import SiteCall
from methods.inflora import extended
from tests.backbones.test_outside_backbones import FROM_PARTS
from tests.support import miniatures, parts
from tests.support.commands import refusal, run
from tests.support.marks import slow_unless
from tests.support.parts import BACKBONES


def randomised(expert):
    for parameter in expert.parameters():
        parameter.data = 0.1 * torch.randn_like(parameter)
    return expert.eval()


def call_at(built, name, *inputs, output, features=None):
    site = built.backbone.sites[name]
    return SiteCall(site, inputs, output, None, features, None, lambda tokens: tokens[:, 0])


def embeddings(built, expert):
    batch = built.batch(expert, 3)
    return batch, [built.backbone.encode(m, x, expert) for m, x in batch.inputs.items()]


@torch.no_grad()
def assert_equals_clip_with(built, expert, update_of):
    """`update_of` gives what is added to a site's matrix, or None."""
    model = open_clip.create_model(miniatures.CLIP_NAME, built.settings.weights).eval()
    for tower, encoder in {"image": model.visual.transformer, "text": model.transformer}.items():
        for layer, block in enumerate(encoder.resblocks):
            matrices = dict(
                zip(("query", "key", "value"), block.attn.in_proj_weight.chunk(3), strict=True)
            )
            matrices |= {"mlp_in": block.mlp.c_fc.weight, "mlp_out": block.mlp.c_proj.weight}
            for role, matrix in matrices.items():
                if f"{tower}/{layer}/{role}" in expert.adapted:
                    matrix += update_of(f"{tower}/{layer}/{role}")
    batch, ours = embeddings(built, expert)
    images = model.encode_image(built.backbone.normalise(batch.inputs["image"]), True)
    texts = model.encode_text(open_clip.tokenize([text.words for text in batch.texts]), True)
    assert_close(ours, [images, texts], atol=1e-5, rtol=0)
    assert not ours[0].allclose(embeddings(built, None)[1][0], atol=1e-3)


def test_lora_on_the_mlps_equals_its_updates_merged_into_them(small):
    built = parts.build(small("clip", "lora", **{"options.mlp": True}))
    expert = randomised(built.begin())
    for name in built.backbone.projections:
        expert.up[name].data.zero_()
    assert len(expert.adapted) == 2 * 3 * 4
    assert_equals_clip_with(built, expert, lambda name: expert.up[name] @ expert.down[name])


def test_o_lora_sums_all_tasks_updates_and_pays_for_their_overlap(small):
    built = parts.build(small("clip", "o_lora", **{"dataset.task_names": "food,animal,person"}))
    experts = [randomised(built.begin(task)) for task in built.dataset.tasks]
    *earlier, last = experts
    assert {name.rpartition("/")[2] for name in last.adapted} == {"query", "value"}

    def update_of(name):
        return 32 / 8 * sum(e.pairs[name].up @ e.pairs[name].down for e in experts)

    assert_equals_clip_with(built, last, update_of)
    overlaps = [e.pairs[n].down @ last.pairs[n].down.T for e in earlier for n in last.adapted]
    expected = 0.5 * sum(overlap.abs().sum() for overlap in overlaps)
    assert_close(built.method.extra_losses("person", {})["orthogonality"], expected)


def test_infloras_factor_spans_the_main_inputs_that_earlier_tasks_left_free(small):
    built = parts.build(small("clip", "inflora", **{"options.rank": 3}))
    name = "text/0/key"
    model = open_clip.create_model(miniatures.CLIP_NAME, built.settings.weights)
    for task in built.dataset.tasks:
        basis = built.method.memory.get(name, torch.empty(32, 0)).double()
        expert = built.learn(task)
        ids = open_clip.tokenize([e.text.words for e in built.dataset.splits["train"][task]])
        hidden = model.token_embedding(ids) + model.positional_embedding
        tokens = model.transformer.resblocks[0].ln_1(hidden)[ids != 0].detach().double()
        moment = tokens.T @ tokens / len(tokens)
        leading = torch.linalg.svd((torch.eye(32) - basis @ basis.T) @ moment).U[:, :3]
        down = expert.pairs[name].down.double()
        assert_close(3 * down.T @ down, leading @ leading.T, atol=1e-4, rtol=0)
        assert expert.pairs["text/0/value"].down.equal(expert.pairs[name].down)
        assert expert.pairs[name].up.any()
    assert basis.shape[1] > 0
    assert (down @ basis).abs().max() < 1e-5


@pytest.mark.parametrize(
    ("known", "coverage", "expected"),
    [(0, 0.1, 1), (0, 0.9, 2), (0, 0.99, 3), (1, 0.5, 1), (1, 0.6, 2), (1, 0.9, 3), (4, 1, 4)],
)
def test_infloras_basis_grows_to_its_coverage(known, coverage, expected):
    moment = torch.diag(torch.tensor([0.55, 0.3, 0.1, 0.05]).double().sqrt())  # of these shares
    basis = extended(torch.eye(4).double()[:, :known], moment, coverage)
    assert_close(basis.abs(), torch.eye(4).double()[:, :expected])


@torch.no_grad()
def test_moe_adapters_add_the_two_best_gated_adapters_beside_the_mlp(small):
    built = parts.build(small("siglip", "moe_adapters"))
    expert = randomised(built.begin())
    model = SiglipModel.from_pretrained(built.settings.weights)

    def beside(name):
        adapters, inputs = expert.adapters[name], []

        def added(_, __, output):
            for sample, tokens in zip(output, inputs.pop(), strict=True):
                best, chosen = (tokens.mean(0) @ expert.gates[name].preference).topk(2)
                for gate, j in zip(best.softmax(0), chosen, strict=True):
                    hidden = (tokens @ adapters.down[j] + adapters.down_bias[j]).relu()
                    sample += gate * 0.1 * (hidden @ adapters.up[j] + adapters.up_bias[j])

        return lambda _, given: inputs.append(given[0]), added

    for number, layer in enumerate(model.vision_model.encoder.layers):
        remember, added = beside(f"image/{number}/mlp")
        layer.layer_norm2.register_forward_pre_hook(remember)
        layer.mlp.register_forward_hook(added)
    batch, (images, _) = embeddings(built, expert)
    expected = model.vision_model(built.backbone.normalise(batch.inputs["image"])).pooler_output
    assert_close(images, F.normalize(expected), atol=1e-5, rtol=0)


def test_moe_adapters_freeze_each_tasks_two_favourites_even_under_weight_decay(small):
    built = parts.build(small("owlvit", "moe_adapters", batch_size=2, **{"train.weight_decay": 1}))
    first = built.learn(built.dataset.tasks[0])
    adapters, counts = first.adapters["image/1/mlp"], first.gates["image/1/mlp"].times_chosen
    frozen, before = adapters.is_frozen.clone(), adapters.down.detach().clone()
    assert (frozen.sum(), counts.sum()) == (2, 2 * 8)
    assert counts[frozen].min() >= counts[~frozen].max()
    built.learn(built.dataset.tasks[1])
    assert adapters.down[frozen].equal(before[frozen])
    assert not adapters.down[~frozen].equal(before[~frozen])


@pytest.mark.parametrize("fade", [True, False])
def test_diki_attends_to_its_prefixes_apart_and_fades_them_by_density(small, fade):
    built = parts.build(small("clip", "diki", **{"options.fade": fade}))
    expert = built.begin()
    built.trainer(expert)
    randomised(expert)
    known = built.data().features()["image"]
    features = torch.cat([known[:1], F.normalize(known[:1] + 0.02 * torch.randn(1, 24))])
    fitted = OAS().fit(known.double())
    gaussian = multivariate_normal(fitted.location_, fitted.covariance_ + 1e-7 * np.eye(24))
    strength = torch.tensor(gaussian.logpdf(features) / 24 - 1).sigmoid().float()
    assert strength[0] > strength[1]

    name = "image/1/attention"
    queries, output = torch.randn(2, 2, 2, 5, 32)
    given = expert.intervene(call_at(built, name, queries, output=output, features=features))
    for head in range(2):
        keys, values = (
            p[name][:, 32 * head : 32 * head + 32] for p in (expert.keys, expert.values)
        )
        attended = (queries[:, head] @ keys.T / 32**0.5).softmax(-1) @ values
        weight = strength[:, None, None] if fade else 1
        assert_close(given[:, head], output[:, head] + weight * attended, atol=1e-4, rtol=0)


def test_first_task_stops_after_its_first_task(small):
    folder = run(small("siglip", "first_task"))
    first, second = (path.read_bytes() for path in sorted(folder.glob("weights/*")))
    assert first == second
    alone = run(small("siglip", "lora", tasks=1), "lora")
    assert (folder / "losses.csv").read_text() == (alone / "losses.csv").read_text()


@pytest.mark.parametrize("backbone", BACKBONES)
def test_every_site_of_a_backbone_reaches_the_output(small, backbone):
    built = parts.build(small(backbone, "lora"))
    expert = built.begin()
    expert.adapted = list(built.backbone.sites)
    expert.gains = torch.nn.ParameterDict({name: torch.ones(()) for name in expert.adapted})
    expert.intervene = lambda call: expert.gains[call.site.name] * call.output
    built.trainer(expert).gradients.compute(built.batch(expert, 2))
    assert [name for name, gain in expert.gains.items() if not gain.grad] == []
    assert len({(site.tower, site.role) for site in built.backbone.sites.values()}) == 2 * 8


def test_a_method_whose_site_is_missing_is_refused_by_name():
    Path("bare.py").write_text(FROM_PARTS.read_text() + "    layer_weights = {}\n")
    message = refusal("run", method="o_lora", suite="tiny-retrieval", backbone="bare.py")
    assert "O-LoRA cannot run on Small encoders: its image tower has no 'query' site" in message


@pytest.mark.parametrize(
    "method", slow_unless(["moe_adapters"], ["inflora", "moe_adapters", "diki"])
)
def test_site_methods_learn_on_glip(small, method):
    built = parts.build(small("glip", method, **{"dataset.train_cap": 1}))
    expert = built.begin()
    trainer = built.trainer(expert)
    before = expert_digest(expert)
    assert trainer.run_epoch(0, lambda _: None)["token"] > 0
    assert expert_digest(expert) != before
    inputs = [built.track.input_of(example, "image")[1] for example in built.examples("test")[:2]]
    features = built.features(expert, built.examples("test")[:2]).get("image")
    assert built.track.outputs("image", inputs, expert.eval(), features).any()
