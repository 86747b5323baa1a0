"""The backbone for transformers' CLIPModel, against that library and against open_clip's form."""

import json
import shutil
from pathlib import Path

import open_clip
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers import CLIPImageProcessorPil, CLIPModel, CLIPTokenizer

from benchmark.backbones import weights
from benchmark.backbones.hf_clip import TransformersClip
from benchmark.config.resolve import resolve
from tests.backbones.test_libraries import IMAGES, TEXTS, WORDS
from tests.support import miniatures, parts


@pytest.fixture(scope="module")
def folder(small, tmp_path_factory):
    """The miniature CLIP, as `save_pretrained` writes it."""
    original = open_clip.create_model(miniatures.CLIP_NAME, small("clip")["weights"])
    return miniatures.save_for_transformers(original, tmp_path_factory.mktemp("hf_clip"))


def flags_for(small, folder, method, **more):
    flags = small("clip", method, **more) | {"backbone": "hf_clip", "weights": str(folder)}
    del flags["model.architecture"]
    return flags


@pytest.mark.parametrize("size", [96, {"shortest_edge": 110}, {"height": 96, "width": 96}])
def test_it_embeds_as_the_library_does(small, folder, size):
    copy = Path(shutil.copytree(folder, "copy")).absolute()
    path = copy / "preprocessor_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"size": size}))
    backbone = parts.build(flags_for(small, copy, "zero_shot")).backbone
    pixels = CLIPImageProcessorPil.from_pretrained(copy)(IMAGES, return_tensors="pt").pixel_values
    tokens = CLIPTokenizer.from_pretrained(copy)(
        WORDS, padding=True, truncation=True, max_length=77, return_tensors="pt"
    )
    expected = CLIPModel.from_pretrained(copy)(**tokens, pixel_values=pixels)
    assert_close(backbone.encode("image", backbone.pixels(IMAGES), None), expected.image_embeds)
    assert_close(backbone.encode("text", backbone.tokens(TEXTS, None), None), expected.text_embeds)


@pytest.mark.parametrize(
    ("method", "recipe"), [("lpi_p", "standard"), ("maple", "standard"), ("lpi_m", "paper")]
)
def test_prompts_enter_as_in_open_clips_form(small, folder, method, recipe):
    found = []
    for flags in (small("clip", method), flags_for(small, folder, method)):
        parts.forget_backbone()
        built = parts.build(flags | {"recipe": recipe})
        expert = built.begin()
        losses = built.trainer(expert).gradients.compute(built.batch(expert, 4))
        found.append((losses, [parameter.grad for parameter in expert.parameters()]))
    parts.forget_backbone()
    assert_close(*found, atol=1e-4, rtol=1e-3)


def test_a_hub_name_gives_the_files_that_its_publisher_wrote(folder, monkeypatch):
    """Many have no safetensors file."""
    copy = Path(shutil.copytree(folder, "copy"))
    torch.save(load_file(copy / "model.safetensors"), copy / "pytorch_model.bin")
    (copy / "model.safetensors").unlink()

    def download(repository, name, revision):
        assert repository == "someone/tuned-clip"
        if not (copy / name).exists():
            raise weights.RemoteEntryNotFoundError.__new__(weights.RemoteEntryNotFoundError)
        return copy / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    flags = {"method": "zero_shot", "suite": "tiny-retrieval", "backbone": "hf_clip"}
    flags |= {"model.architecture": "someone/tuned-clip"}
    assert TransformersClip.locate(resolve(flags))[0].name == "pytorch_model.bin"
    assert parts.build(flags).backbone.feature_widths == {"image": 24, "text": 24}
