"""Texts, images, prompts and weights that a backbone cannot take as they are."""

import argparse
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from benchmark.backbones import weights
from benchmark.backbones.glip.checkpoint import load_modules
from benchmark.compute import cpu_kernels
from benchmark.config.classes import backbone_class
from benchmark.config.resolve import resolve
from benchmark.data.examples import Text
from benchmark.errors import BenchmarkError
from benchmark.runs.results import Results, read_provenance
from tests.support import formats, parts
from tests.support.commands import refusal, results_of, run


@pytest.mark.parametrize("method", ["zero_shot", "lpi_m", "maple"])
@pytest.mark.parametrize(
    ("name", "limit"), [("clip", 77), ("siglip", 64), ("owlvit", 16), ("glip", 256)]
)
def test_a_long_text_is_cut_and_keeps_its_end_token(small, name, limit, method):
    built = parts.build(small(name, method, recipe="paper" if name == "clip" else "standard"))
    backbone, expert, long = built.backbone, built.begin(), Text("dog on a couch " * 100)
    tokens = backbone.tokens([long, Text("dog")], expert)
    assert tokens.lengths[0] == (limit - 16 if name == "clip" and expert else limit)
    assert tokens.ids[0, -1] == backbone.text.token_ids("dog")[-1]
    assert backbone.encode("text", tokens, expert).isfinite().all()


def test_cut_texts_are_counted(small):
    flags = small("owlvit", "zero_shot")
    built = parts.build(flags)
    texts = [e.text.words for group in built.dataset.splits["test"].values() for e in group]
    longer = sum(len(built.backbone.text.token_ids(words)) > 16 for words in texts)
    assert 0 < longer < len(texts)
    assert read_provenance(run(flags)).texts_cut == {"test": longer}


def test_clip_takes_a_sliver_of_an_image(small):
    assert parts.build(small("clip")).backbone.pixels([formats.photo(0, (60_000, 2))]).shape == (
        1,
        96,
        96,
        3,
    )


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("siglip", {"prompts.depth": 9}, "has 3 layers"),
        ("owlvit", {"prompts.slots": 17}, "no room"),
        ("clip", {"prompts.slots": 76, "recipe": "paper"}, "no room"),
        ("siglip", {"model.image_size": 100}, "a multiple of 16"),
        ("siglip", {"weights": "nowhere"}, "missing"),
        ("clip", {"model.architecture": "RN50"}, "not made of"),
        ("clip", {"model.architecture": "ViT-B-16", "weights": "null"}, "name ViT-B-16/TAG"),
        ("glip", {"prompts.slots": 8}, "no room"),
        ("glip", {"prompts.image": "inserted"}, "no place for inserted"),
    ],
)
def test_a_misfit_is_refused_before_training(small, name, flags, message):
    assert message in refusal("run", **small(name, **flags), out="run")
    assert not Path("run").exists()


def test_another_models_weights_are_refused(small):
    folder = shutil.copytree(small("siglip")["weights"], "copy")
    tensors = load_file(path := Path(folder, "model.safetensors"))
    del tensors["text_model.head.bias"]
    save_file(tensors, path)
    assert "lacks these tensors: text_model.head.bias" in refusal(
        "run", **small("siglip", weights=folder)
    )
    path.write_bytes(path.read_bytes()[:1000])
    assert "Cannot read" in refusal("run", **small("siglip", weights=folder))


def test_a_missing_or_misshapen_glip_tensor_is_named(glip_weights, monkeypatch):
    tensors = weights.read_tensors(glip_weights())
    monkeypatch.setattr("benchmark.backbones.glip.checkpoint.read_tensors", lambda *_: tensors)
    name = "rpn.head.dyhead_tower.3.DyConv.1.conv.weight"
    tensors[name] = tensors[name].flatten(1)
    with pytest.raises(BenchmarkError, match=rf"{name} is \(256, 2304\), not \(256, 256, 3, 3\)"):
        load_modules(Path("glip.pth"))
    del tensors["backbone.body.layers.2.blocks.5.mlp.fc1.bias"]
    with pytest.raises(
        BenchmarkError,
        match=r"lacks these tensors: backbone\.body\.layers\.2\.blocks\.5\.mlp\.fc1\.bias",
    ):
        load_modules(Path("glip.pth"))


class _Config(dict):
    pass


class _Payload:
    def __reduce__(self):
        return exec, ("open('ran', 'w').close()",)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda t: t,
        lambda t: {
            "model": t,
            "other": [argparse.Namespace(a=1), _Config(a=1), np.float32(1), _Payload()],
        },
    ],
)
@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod."])
def test_a_checkpoint_gives_its_tensors_and_runs_nothing(wrap, prefix):
    torch.save(wrap({f"{prefix}a": torch.ones(2)}), "weights.pth")
    assert {n: t.tolist() for n, t in weights.read_tensors(Path("weights.pth")).items()} == {
        "a": [1, 1]
    }
    assert not Path("ran").exists()


def test_an_old_style_pickle_with_code_is_refused():
    torch.save({"model": _Payload()}, "weights.pth", _use_new_zipfile_serialization=False)
    with pytest.raises(BenchmarkError, match="could run code"):
        weights.read_tensors(Path("weights.pth"))
    assert not Path("ran").exists()


def test_without_a_network_only_weights_fetched_beforehand_serve(monkeypatch):
    fetched = weights.hub_files("google-bert/bert-base-uncased", ["vocab.txt"])

    def unreachable(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)
    assert weights.hub_files("google-bert/bert-base-uncased", ["vocab.txt"]) == fetched
    with pytest.raises(BenchmarkError, match=r"huggingface\.co/nobody/nothing .* --weights"):
        weights.hub_files("nobody/nothing", ["model.safetensors"])
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", "https://mirror.example")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(BenchmarkError, match=r"mirror\.example/nobody/nothing .HF_HUB_OFFLINE"):
        weights.hub_files("nobody/nothing", ["model.safetensors"])


def test_a_timeout_of_years_is_cut_to_what_a_socket_can_wait(monkeypatch):
    constants, waits = huggingface_hub.constants, []
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(
        huggingface_hub,
        "hf_hub_download",
        lambda *_, **__: waits.append(constants.HF_HUB_ETAG_TIMEOUT) or "file",
    )
    weights.hub_files("nobody/nothing", ["model.safetensors"])
    assert 3600 < waits[0] < 2**31 / 1000


def test_every_default_model_that_we_know_comes_from_a_pinned_revision():
    for name in ("owlvit", "siglip", "clip"):
        settings = resolve(
            {
                "method": "zero_shot",
                "backbone": name,
                "suite": "tiny" if name == "owlvit" else "coco",
            }
        )
        revisions = {weights.hub_revision(path) for path in backbone_class(name).locate(settings)}
        assert len(revisions & set(weights.REVISIONS.values())) == len(revisions) == 1


@pytest.mark.parametrize(
    "extra",
    [
        "text_model.encoder.layers.0.self_attn.q_proj.lora_A",
        "vision_model.encoder.layers.3.mlp.fc1.weight",
    ],
)
def test_a_tensor_that_the_model_would_drop_is_refused(small, extra):
    path = Path(shutil.copytree(small("siglip")["weights"], "copy"), "model.safetensors")
    harmless = {"text_model.embeddings.position_ids": torch.arange(64)}
    save_file(load_file(path) | harmless | {extra: torch.ones(2)}, path)
    assert f"no place for: {extra}. " in refusal("run", **small("siglip", weights="copy"))


def test_an_adapter_beside_the_weights_is_refused(small):
    Path(shutil.copytree(small("siglip")["weights"], "copy"), "adapter_config.json").write_text(
        "{}"
    )
    assert "holds an adapter" in refusal("run", **small("siglip", weights="copy"))


@pytest.mark.parametrize(
    ("wrapper", "rename"),
    [
        ("state_dict", lambda name: f"module._orig_mod.{name}"),
        ("model_state_dict", lambda name: name.replace("encoder.", "encoder._orig_mod.")),
        ("state_dict", lambda name: f"net.{name}"),
    ],
)
def test_a_checkpoint_from_training_gives_the_same_model(small, wrapper, rename):
    folder = Path(shutil.copytree(small("siglip")["weights"], "copy"))
    tensors = {rename(name): t for name, t in load_file(folder / "model.safetensors").items()}
    torch.save({"epoch": 3, wrapper: tensors}, folder / "epoch_3.pt")
    plain = run(small("siglip", "zero_shot"), "plain")
    wrapped = run(small("siglip", "zero_shot", weights=folder / "epoch_3.pt"))
    assert results_of(wrapped) == results_of(plain)


@pytest.mark.parametrize("name", ["owlvit", "siglip"])
def test_what_save_pretrained_writes_gives_the_same_model(small, name):
    source = small(name)["weights"]
    images_class, processor_class, model_class = {
        "owlvit": ("OwlViTImageProcessor", "OwlViTProcessor", "OwlViTForObjectDetection"),
        "siglip": ("SiglipImageProcessor", "SiglipProcessor", "SiglipModel"),
    }[name]
    getattr(transformers, model_class).from_pretrained(source).save_pretrained("saved")
    getattr(transformers, processor_class)(
        getattr(transformers, images_class).from_pretrained(source),
        transformers.AutoTokenizer.from_pretrained(source),
    ).save_pretrained("saved")
    saved = run(small(name, "zero_shot", weights="saved"))
    assert results_of(saved) == results_of(run(small(name, "zero_shot"), "plain"))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_without_the_private_operators_the_plain_kernels_serve(small, monkeypatch):
    def dropped(*_):
        raise AttributeError

    monkeypatch.setattr(cpu_kernels, "available", lambda dtype: dtype == torch.float32)
    monkeypatch.setattr(cpu_kernels, "packing_works", cpu_kernels.packing_works.__wrapped__)
    expected = Results(run(small("siglip", cache="cache"), "packed")).outcome(
        1, "test", "t2i", "score"
    )
    monkeypatch.setattr(cpu_kernels, "_pack", dropped)
    scores = Results(run(small("siglip", cache="other"))).outcome(1, "test", "t2i", "score")
    assert scores == pytest.approx(expected, abs=1e-3)
