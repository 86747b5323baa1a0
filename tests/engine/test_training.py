import math
import random
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import force_setattr
from safetensors.torch import load_file, save_file
from torch.nn.utils import parameters_to_vector

from benchmark.backbones.training_images import random_crop
from benchmark.compute import cpu_kernels
from benchmark.config import catalog, schema
from benchmark.config.classes import method_class
from benchmark.config.resolve import resolve
from benchmark.data.examples import Text
from benchmark.engine.batches import Batches
from benchmark.engine.training import learning_rate
from benchmark.tracks.retrieval import contrastive_loss
from tests.support import parts
from tests.support.commands import refusal, rows, run
from tests.support.marks import slow_unless
from tests.support.parts import BACKBONES, MINIATURE_BACKBONES, TRAINED_METHODS, relative_error


def gradient(flags, count=5, prepare=lambda built: None):
    built = parts.build(flags)
    expert = built.begin()
    prepare(built)
    losses = built.trainer(expert).gradients.compute(built.batch(expert, count))
    return {n: loss.item() for n, loss in losses.items()}, torch.cat(
        [p.grad.flatten() for p in expert.parameters()]
    )


@pytest.mark.parametrize("backbone", slow_unless(MINIATURE_BACKBONES, BACKBONES))
def test_micro_batches_give_the_whole_batchs_gradient(small, backbone):
    whole, parted = (gradient(small(backbone, **{"train.micro_batch": n}), 3) for n in (3, 2))
    assert parted[0] == pytest.approx(whole[0], rel=1e-4)
    assert relative_error(parted[1], whole[1]) < 1e-3


@pytest.mark.skipif(not cpu_kernels.available(torch.bfloat16), reason="needs a CPU with bf16")
@pytest.mark.parametrize("backbone", BACKBONES)
def test_bf16_follows_float32(small, backbone):
    exact, fast = (gradient(small(backbone, precision=p), 2) for p in ("fp32", "bf16"))
    assert fast[0] == pytest.approx(exact[0], rel=0.05)
    assert torch.cosine_similarity(fast[1], exact[1], dim=0) > 0.95


def test_the_fast_kernels_give_pytorchs_own_gradient(small, monkeypatch):
    def plain(built):
        monkeypatch.setattr(built.backbone.runtime, "_kernels", torch.enable_grad())

    assert (
        relative_error(gradient(small("clip"))[1], gradient(small("clip"), prepare=plain)[1]) < 1e-4
    )


def test_short_of_memory_the_batch_is_split(small, monkeypatch):
    built = parts.build(small("siglip", batch_size=8))
    accumulate, tried = built.track.accumulate, []

    def within_two(batch, expert, most, backward):
        tried.append(most)
        if (most or 8) > 2:
            raise torch.OutOfMemoryError
        accumulate(batch, expert, most, backward)

    monkeypatch.setattr(built.track, "accumulate", within_two)
    assert built.trainer(built.begin()).run_epoch(0, lambda _: None)["contrastive"] > 0
    assert tried == [None, 4, 2]


@pytest.mark.parametrize(("recipe", "loss"), [("standard", 0), ("paper", math.log(2))])
def test_two_captions_of_one_image_are_negatives_only_in_the_paper_recipe(small, recipe, loss):
    built = parts.build(small("siglip", recipe=recipe))
    batch = built.batch_of(built.begin(), built.examples()[:1] * 2)
    assert contrastive_loss(
        torch.ones(2, 1), torch.ones(2, 1), batch.ignored, 10
    ).item() == pytest.approx(loss)


@pytest.mark.parametrize("recipe", ["standard", "paper"])
def test_only_the_paper_recipe_mirrors_and_boxes_follow(small, recipe):
    built = parts.build(small("owlvit", recipe=recipe))
    batch = built.batch_of(built.begin(), built.examples()[:1] * 12)
    plain = built.backbone.pixels([built.examples()[0].picture.open()])[0]
    x, _, width, _ = built.examples()[0].box
    mirrored = [not pixels.equal(plain) for pixels in batch.pairs.pixels]
    assert any(mirrored) == (recipe == "paper")
    lefts = [(384 - x - width if flipped else x) / 384 for flipped in mirrored]
    assert batch.targets[0][:, 0].tolist() == pytest.approx(lefts, abs=1e-6)


@pytest.mark.parametrize(("recipe", "noisy"), [("standard", False), ("paper", True)])
def test_only_the_paper_recipe_trains_glip_with_noise(small, recipe, noisy):
    built = parts.build(small("glip", recipe=recipe, **{"dataset.train_cap": 1}))
    modes = []
    hook = built.backbone.model.pyramid.register_forward_hook(
        lambda module, *_: modes.append(module.training)
    )
    built.trainer(built.begin()).run_epoch(0, lambda _: None)
    hook.remove()
    assert modes == [noisy]
    assert not built.backbone.model.training


@given(st.integers(1, 5000), st.integers(1, 5000), st.floats(0.05, 1), st.integers())
def test_a_crop_lies_inside_and_is_large_enough(width, height, least, seed):
    left, top, right, bottom = random_crop((width, height), least, random.Random(seed))
    assert 0 <= left < right <= 1 + 1e-9
    assert 0 <= top < bottom <= 1 + 1e-9
    assert (right - left) * (bottom - top) >= least - 1e-9


@pytest.mark.parametrize("backbone", ["siglip", "owlvit"])
def test_a_last_batch_of_one_and_fewer_items_than_keys_or_k(small, backbone):
    folder = run(small(backbone, batch_size=2, **{"dataset.train_cap": 3, "dataset.test_cap": 1}))
    assert rows(folder / "timing.csv")[1]["items"] == "6"
    assert len(rows(folder / "recall.csv")) == (18 if backbone == "siglip" else 9)


def test_one_text_takes_each_images_texts_in_turn(small):
    built = parts.build(small("siglip", epochs=3))
    # Generated scenes have one text each, so the flag is refused on them.
    force_setattr(built.settings.train, "one_text", True)
    examples = [e._replace(text=Text(words)) for e in built.examples()[:2] for words in "abc"]
    batches = Batches(built.track, examples, {})
    taken = [rows for epoch in range(3) for rows in batches.rows_of(epoch)]
    assert [sorted(row // 3 for row in chosen) for chosen in taken] == [[0, 1]] * 3
    assert sorted(row for chosen in taken for row in chosen) == list(range(6))


@pytest.mark.parametrize("method", ["zero_shot", "lpi_p"])
@pytest.mark.parametrize(
    ("backbone", "tensor"), [("siglip", "text_model.head.bias"), ("owlvit", "layer_norm.bias")]
)
def test_a_value_that_is_not_finite_stops_the_run(small, backbone, tensor, method):
    path = Path(shutil.copytree(small(backbone)["weights"], "copy"), "model.safetensors")
    tensors = load_file(path)
    save_file(tensors | {tensor: tensors[tensor] * math.nan}, path)
    assert "not finite" in refusal("run", **small(backbone, method, weights=path), out="run")
    assert not Path("run/recall.csv").exists()


def test_sgd_starts_from_zero_momentum_even_if_fp16_skips_the_first_step(small):
    def after_one_step(overflows_first):
        built = parts.build(small("clip", precision="fp16", **{"train.optimizer": "sgd"}))
        expert = built.begin()
        trainer, batch = built.trainer(expert), built.batch(expert, 2)
        before = parameters_to_vector(expert.parameters()).detach()
        if overflows_first:
            trainer.gradients.scaler = torch.GradScaler("cpu", 2.0**100)
            trainer.step(batch, 0.1)
            assert parameters_to_vector(expert.parameters()).equal(before)
        trainer.gradients.scaler = torch.GradScaler("cpu", 1.0)
        trainer.step(batch, 0.1)
        assert not parameters_to_vector(expert.parameters()).equal(before)
        return parameters_to_vector(expert.parameters())

    assert after_one_step(overflows_first=True).equal(after_one_step(overflows_first=False))


def test_the_rate_warms_up_over_a_number_of_steps_and_decays_by_cosine():
    settings = resolve({"method": "lora", "epochs": 2, "train.rate": 1, "train.warmup_steps": 4})
    rates = [learning_rate(settings, epoch, step, 3) for epoch in range(2) for step in range(3)]
    cosine = [(1 + math.cos(math.pi * step / 6)) / 2 for step in range(6)]
    assert rates == pytest.approx(
        [c * w for c, w in zip(cosine, [1 / 4, 2 / 4, 3 / 4, 1, 1, 1], strict=True)]
    )


def test_every_method_has_one_optimiser_on_clip():
    Path("mine.py").write_text(
        "from methods.s_prompts import *\nclass Mine(Method): new_expert = SPrompts.new_expert"
    )
    methods = [*catalog.entries("method"), "mine.py"]
    assert {resolve({"method": m, "suite": "coco"}).train.optimizer for m in methods} == {"adamw"}


@torch.no_grad()
def test_every_method_starts_near_the_released_clip():
    for method in TRAINED_METHODS:
        if "lora_rank" in schema.fields(method_class(method).Options) and method != "finetune":
            continue  # It starts as `finetune` does, and a copy of the model takes seconds.
        flags = {"suite": "tiny-retrieval", "backbone": "clip", "precision": "fp32"}
        flags |= {"method": method, "model.architecture": "ViT-B-32-quickgelu/openai"}
        built = parts.build(flags)
        expert, examples = built.begin(), built.examples()[:2]
        features = built.features(expert, examples)
        for modality in ("image", "text"):
            inputs = [built.track.input_of(example, modality)[1] for example in examples]
            frozen = built.track.outputs(modality, inputs, None)
            started = built.track.outputs(modality, inputs, expert, features.get(modality))
            assert (frozen * started).sum(1).min() > 0.97, (method, modality)
