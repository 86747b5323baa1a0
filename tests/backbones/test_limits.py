"""Texts, images, prompts and weights that a backbone cannot take as they are."""

import argparse
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from benchmark.backbones import weights
from benchmark.backbones.glip.checkpoint import load_modules
from benchmark.data.examples import Text
from benchmark.errors import BenchmarkError
from benchmark.runs.results import read_provenance
from tests.support import formats, parts
from tests.support.commands import refusal, run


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
    tensors = weights.read_tensors(glip_weights(), "model")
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
@pytest.mark.parametrize("prefix", ["", "module."])
def test_a_checkpoint_gives_its_tensors_and_runs_nothing(wrap, prefix):
    torch.save(wrap({f"{prefix}a": torch.ones(2)}), "weights.pth")
    assert {
        n: t.tolist() for n, t in weights.read_tensors(Path("weights.pth"), "model").items()
    } == {"a": [1, 1]}
    assert not Path("ran").exists()


def test_an_old_style_pickle_with_code_is_refused():
    torch.save({"model": _Payload()}, "weights.pth", _use_new_zipfile_serialization=False)
    with pytest.raises(BenchmarkError, match="could run code"):
        weights.read_tensors(Path("weights.pth"), "model")
    assert not Path("ran").exists()


def test_without_a_network_only_weights_fetched_beforehand_serve(monkeypatch):
    fetched = weights.hub_files("google-bert/bert-base-uncased", ["vocab.txt"])

    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", unreachable)
    assert weights.hub_files("google-bert/bert-base-uncased", ["vocab.txt"]) == fetched
    with pytest.raises(BenchmarkError, match=r"huggingface\.co/nobody/nothing .* --weights"):
        weights.hub_files("nobody/nothing", ["model.safetensors"])
