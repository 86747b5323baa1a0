"""Three-layer models with seeded weights, saved as the real ones are. They need no download."""

import io
import json
import string

import torch

from benchmark.data.glyphs import OBJECTS
from tests.support.seeded import save_clip

CLIP_NAME = "ViT-miniature-quickgelu"

_LAYERS = {"num_hidden_layers": 3, "num_attention_heads": 2}
_VISION = {
    **_LAYERS,
    "hidden_size": 48,
    "intermediate_size": 96,
    "image_size": 96,
    "patch_size": 16,
}
_TEXT = {**_LAYERS, "hidden_size": 32, "intermediate_size": 64}


def _save(model, folder, tokenizer_class):
    for parameter in model.parameters():
        size = 0.1 if parameter.ndim < 2 else parameter[0].numel() ** -0.5
        parameter.data = size * torch.randn_like(parameter)
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.weight.data += 1
    model.save_pretrained(folder)
    statistics = {"image_mean": [0.48, 0.45, 0.4], "image_std": [0.26, 0.25, 0.27]}
    (folder / "preprocessor_config.json").write_text(json.dumps(statistics))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": tokenizer_class}))
    return folder


def save_owlvit(folder):
    from transformers import OwlViTConfig, OwlViTForObjectDetection

    # Each word ends in one token and has one for every letter before it.
    letters = string.ascii_lowercase + string.digits + string.punctuation
    words = [*letters, *(f"{c}</w>" for c in letters), "<|startoftext|>", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({word: n for n, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    ends = {"bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    text = {**_TEXT, **ends, "vocab_size": len(words), "max_position_embeddings": 16}
    torch.manual_seed(0)
    config = OwlViTConfig(text_config=text, vision_config=_VISION, projection_dim=32)
    return _save(OwlViTForObjectDetection(config), folder, "CLIPTokenizer")


def save_siglip(folder):
    import sentencepiece
    from transformers import SiglipConfig, SiglipModel

    corpus = [name for names in OBJECTS.values() for name in names] + [string.ascii_lowercase]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus),
        model_writer=(pieces := io.BytesIO()),
        model_type="bpe",
        vocab_size=200,
        character_coverage=1,
        **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "minloglevel": 2},
    )
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    ends = {"bos_token_id": None, "eos_token_id": 1}
    text = {
        **_TEXT,
        **ends,
        "vocab_size": 200,
        "max_position_embeddings": 64,
        "projection_size": 48,
    }
    torch.manual_seed(0)
    return _save(
        SiglipModel(SiglipConfig(text_config=text, vision_config=_VISION)),
        folder,
        "SiglipTokenizer",
    )


def save_miniature_clip(folder):
    """Also registers its name with open_clip, for this process."""
    import open_clip

    vision = {"image_size": 96, "layers": 3, "width": 64, "head_width": 32, "patch_size": 16}
    text = {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 3}
    config = {"embed_dim": 24, "quick_gelu": True, "vision_cfg": vision, "text_cfg": text}
    (folder / f"{CLIP_NAME}.json").write_text(json.dumps(config))
    open_clip.add_model_config(folder / f"{CLIP_NAME}.json")
    return save_clip(folder / "open_clip_model.safetensors", CLIP_NAME)
