"""Narrow models with seeded weights, saved as the real ones are. They need no download."""

import io
import json
import string
from pathlib import Path
from typing import Any

import sentencepiece
import torch
from safetensors.torch import save_file
from transformers import OwlViTConfig, OwlViTForObjectDetection, SiglipConfig, SiglipModel

from benchmark.data.glyphs import OBJECTS

_VISION = {"hidden_size": 48, "intermediate_size": 96, "image_size": 96, "patch_size": 16}
_TEXT = {"hidden_size": 32, "intermediate_size": 64}


def _towers(layers: int, **text: Any) -> dict[str, Any]:
    shared = {"num_hidden_layers": layers, "num_attention_heads": 2}
    return {"vision_config": shared | _VISION, "text_config": shared | _TEXT | text}


def _save(model_class: Any, config: Any, folder: Path, tokenizer_class: str) -> Path:
    torch.manual_seed(0)
    model = model_class(config)
    for parameter in model.parameters():
        size = 0.1 if parameter.ndim < 2 else parameter[0].numel() ** -0.5
        parameter.data = size * torch.randn_like(parameter)
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.weight.data += 1
    save_file(model.state_dict(), folder / "model.safetensors")
    config.save_pretrained(folder)
    statistics = {"image_mean": [0.48, 0.45, 0.4], "image_std": [0.26, 0.25, 0.27]}
    (folder / "preprocessor_config.json").write_text(json.dumps(statistics))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": tokenizer_class}))
    return folder


def save_owlvit(folder: Path, layers: int) -> Path:
    # Each word ends in one token and has one for every letter before it.
    letters = string.ascii_lowercase + string.digits + string.punctuation
    words = [*letters, *(f"{c}</w>" for c in letters), "<|startoftext|>", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({word: n for n, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    ends = {"bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    towers = _towers(layers, **ends, vocab_size=len(words), max_position_embeddings=16)
    config = OwlViTConfig(**towers, projection_dim=32)
    return _save(OwlViTForObjectDetection, config, folder, "CLIPTokenizer")


def save_siglip(folder: Path, layers: int) -> Path:
    corpus = [name for names in OBJECTS.values() for name in names] + [string.ascii_lowercase]
    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus),
        model_writer=pieces,
        model_type="bpe",
        vocab_size=200,
        character_coverage=1,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        minloglevel=2,
    )
    (folder / "spiece.model").write_bytes(pieces.getvalue())
    ends = {"bos_token_id": None, "eos_token_id": 1}
    sizes = {"vocab_size": 200, "max_position_embeddings": 64, "projection_size": 48}
    config = SiglipConfig(**_towers(layers, **ends, **sizes))
    return _save(SiglipModel, config, folder, "SiglipTokenizer")


# By track: a generated suite, and what saves a miniature of its backbone.
MINIATURES = {"grounding": ("tiny", save_owlvit), "retrieval": ("tiny-retrieval", save_siglip)}
