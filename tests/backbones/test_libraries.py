"""Without prompts, each adapter is its library's own forward pass."""

import open_clip
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torchvision.ops import box_convert
from transformers import AutoProcessor, AutoTokenizer, OwlViTForObjectDetection, SiglipModel

from benchmark.backbones import clip
from benchmark.backbones.grounding import Pairs
from benchmark.data.examples import Text
from tests.support import formats, miniatures, parts, seeded

WORDS = ["left dog", "The Red cat!", "a very long expression " * 30]
TEXTS = [Text(words) for words in WORDS]
IMAGES = [formats.photo(seed, size) for seed, size in enumerate([(333, 200), (101, 250), (97, 97)])]


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def build(small, name, pretrained, **more):
    """Our backbone, and where its library finds the same weights."""
    backbone = parts.build(
        small(name, **({"weights": "null"} if pretrained else {}), **more)
    ).backbone
    return backbone, backbone.locate(backbone.settings)[0].parent


def library_pixels(backbone, folder, pretrained):
    if pretrained:
        return (
            AutoProcessor.from_pretrained(folder)
            .image_processor(IMAGES, return_tensors="pt")
            .pixel_values
        )
    return backbone.normalise(backbone.pixels(IMAGES))


@pytest.mark.parametrize(
    ("pretrained", "size"),
    [(False, "null"), (False, 64), pytest.param(True, "null", marks=pytest.mark.slow)],
)
def test_owlvit(small, pretrained, size):
    backbone, folder = build(small, "owlvit", pretrained, **{"model.image_size": size})
    pixels = backbone.normalise(backbone.pixels(IMAGES))
    # The library may resize with torchvision, whose pixels differ from Pillow's by a level or two.
    assert_close(pixels, library_pixels(backbone, folder, pretrained), atol=0.035, rtol=0)
    tokens = AutoTokenizer.from_pretrained(folder)(
        WORDS, padding="max_length", truncation=True, max_length=16, return_tensors="pt"
    )
    expected = OwlViTForObjectDetection.from_pretrained(folder)(
        **tokens, pixel_values=pixels, interpolate_pos_encoding=True
    )
    logits, boxes = backbone.predict(
        Pairs(backbone.pixels(IMAGES), backbone.tokens(TEXTS, None), None), None
    )
    assert_close(logits, expected.logits[..., 0], atol=5e-3, rtol=1e-4)
    assert_close(boxes, box_convert(expected.pred_boxes, "cxcywh", "xyxy"), atol=5e-4, rtol=0)
    assert_close(
        backbone.encode("image", backbone.pixels(IMAGES), None),
        F.normalize(F.normalize(expected.class_embeds, dim=-1).amax(1)),
        atol=1e-4,
        rtol=0,
    )


@pytest.mark.parametrize("pretrained", [False, True])
def test_siglip(small, pretrained):
    backbone, folder = build(small, "siglip", pretrained)
    pixels = backbone.normalise(backbone.pixels(IMAGES))
    assert_close(pixels, library_pixels(backbone, folder, pretrained), atol=0.02, rtol=0)
    tokens = AutoTokenizer.from_pretrained(folder)(
        WORDS, padding="max_length", truncation=True, max_length=64, return_tensors="pt"
    )
    expected = SiglipModel.from_pretrained(folder)(tokens.input_ids, pixels)
    assert_close(
        backbone.encode("image", backbone.pixels(IMAGES), None),
        expected.image_embeds,
        atol=1e-5,
        rtol=0,
    )
    assert_close(
        backbone.encode("text", backbone.tokens(TEXTS, None), None),
        expected.text_embeds,
        atol=1e-5,
        rtol=0,
    )

    alone = backbone.encode("text", backbone.tokens([Text("LEFT DOG")], None), None)
    assert_close(alone[0], expected.text_embeds[0], atol=1e-5, rtol=0)


def test_clip(small):
    backbone, _ = build(small, "clip", False)
    model, _, preprocess = open_clip.create_model_and_transforms(
        miniatures.CLIP_NAME, backbone.settings.weights
    )
    images = model.eval().encode_image(torch.stack([preprocess(image) for image in IMAGES]))
    texts = model.encode_text(open_clip.tokenize(WORDS))
    assert_close(backbone.encode("image", backbone.pixels(IMAGES), None), F.normalize(images))
    assert_close(backbone.encode("text", backbone.tokens(TEXTS, None), None), F.normalize(texts))
    assert_close(
        backbone.encode("text", backbone.tokens(TEXTS[:1], None), None)[0], F.normalize(texts)[0]
    )


def test_openai_clip_is_the_same_by_name_and_by_path(small, tmp_path, monkeypatch):
    path = seeded.save_clip(tmp_path / "weights.safetensors", "ViT-B-16-quickgelu")
    asked = []
    monkeypatch.setattr(clip, "hub_files", lambda *request: asked.append(request) or [path])
    expected = open_clip.create_model("ViT-B-16-quickgelu", str(path)).encode_text(
        open_clip.tokenize(WORDS), True
    )
    for more in (
        {},
        {"weights": str(path)},
        {"model.architecture": "ViT-B-16/openai", "weights": str(path)},
    ):
        flags = {
            "method": "zero_shot",
            "suite": "tiny-retrieval",
            "backbone": "clip",
            "precision": "fp32",
        }
        backbone = parts.build(flags | {"device": "cpu"} | more).backbone
        assert_close(backbone.encode("text", backbone.tokens(TEXTS, None), None), expected)
    assert asked == [("timm/vit_base_patch16_clip_224.openai", ["open_clip_model.safetensors"])]
    path.unlink()


def test_clips_prompts_enter_as_in_the_papers_code(small):
    """After the start token: with positions in the text, and before the image's first norm."""
    built = parts.build(small("clip", "s_prompts", recipe="paper"))
    backbone, expert = built.backbone, built.begin()
    model = open_clip.create_model(miniatures.CLIP_NAME, backbone.settings.weights).eval()

    def insert(tokens, prompt):
        return torch.cat([tokens[:, :1], prompt.expand(len(tokens), -1, -1), tokens[:, 1:]], dim=1)

    model.visual.ln_pre.register_forward_pre_hook(lambda _, inputs: insert(inputs[0], expert.image))
    model.token_embedding.register_forward_hook(
        lambda _, __, out: insert(out[:, [0, *range(17, 77)]], expert.text)
    )
    ids = insert(open_clip.tokenize(WORDS, 61)[..., None], torch.zeros(1, 16, 1, dtype=int))[..., 0]
    pixels = backbone.pixels(IMAGES)
    assert_close(
        backbone.encode("image", pixels, expert),
        model.encode_image(backbone.normalise(pixels), True),
    )
    assert_close(
        backbone.encode("text", backbone.tokens(TEXTS, expert), expert),
        model.encode_text(ids, True),
    )
