"""CLIP for retrieval, on open_clip's modules."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import open_clip
import torch
from PIL import Image
from torch import Tensor

from benchmark.backbones import quick_gelu
from benchmark.backbones.clip_towers import ClipImageTower, ClipTextTower
from benchmark.backbones.cropping import centre_crop
from benchmark.backbones.retrieval import RetrievalBackbone
from benchmark.backbones.towers import Stream
from benchmark.backbones.weights import (
    hub_files,
    load_exactly,
    model_files,
    uninitialised,
)
from benchmark.errors import BenchmarkError, unknown_name
from benchmark.settings import Settings

_WEIGHTS_FILE = "open_clip_model.safetensors"
_PLAIN_TEXT_KEYS = {"context_length", "vocab_size", "width", "heads", "layers", "mlp_ratio"}


def _block_at_positions(
    block: Any, hidden: Tensor, rows: slice, mask: Tensor | None = None
) -> Tensor:
    """A block's output at these positions only. They still attend to all."""
    normed = block.ln_1(hidden)
    mask = None if mask is None else mask[..., rows, :]
    attended = block.attention(normed[:, rows], normed, normed, mask)
    hidden = hidden[:, rows] + block.ls_1(attended)
    output: Tensor = hidden + block.ls_2(block.mlp(block.ln_2(hidden)))
    return output


class _ImageTower(ClipImageTower):
    def __init__(self, visual: Any, quiet_slots: bool) -> None:
        self.quiet_slots = quiet_slots
        self.model = visual
        self.blocks = visual.transformer.resblocks
        self.layers = len(self.blocks)
        self.width = visual.transformer.width

    def embed_patches(self, inputs: Tensor) -> Tensor:
        patches = self.model.conv1(inputs).flatten(2).mT.float()
        hidden = torch.cat([self.model.class_embedding.expand(len(patches), 1, -1), patches], dim=1)
        positioned: Tensor = hidden + self.model.positional_embedding
        return positioned

    def step(self, stream: Stream, layer: int) -> Stream:
        # The first prompt passes through the first LayerNorm, as in the paper's code.
        hidden = stream.hidden if layer else self.model.ln_pre(stream.hidden)
        pools_class_token = self.model.pool_type == "tok" and self.model.attn_pool is None
        if layer == self.layers - 1 and pools_class_token:
            return Stream(_block_at_positions(self.blocks[layer], hidden, slice(1), stream.mask))
        return replace(stream, hidden=self.blocks[layer](hidden, attn_mask=stream.mask))

    def pool(self, stream: Stream) -> Tensor:
        pooled: Tensor = self.model._pool(self.without_slots(stream))[0] @ self.model.proj
        return pooled


class _TextTower(ClipTextTower):
    def __init__(self, model: Any, quiet_slots: bool) -> None:
        self.quiet_slots = quiet_slots
        self.model = model
        self.blocks = model.transformer.resblocks
        self.layers = len(self.blocks)
        self.width = model.transformer.width
        self.tokenizer = open_clip.SimpleTokenizer()
        self.limit = model.context_length

    def token_ids(self, words: str) -> list[int]:
        tokenizer = self.tokenizer
        return [tokenizer.sot_token_id, *tokenizer.encode(words), tokenizer.eot_token_id]

    def embed_words(self, ids: Tensor) -> Tensor:
        embedded: Tensor = self.model.token_embedding(ids)
        return embedded

    def step(self, stream: Stream, layer: int) -> Stream:
        hidden = stream.hidden
        if layer == 0:
            hidden = self.with_positions(stream, self.model.positional_embedding)
        block = self.blocks[layer]
        shared = 1 + stream.inserted
        mask = stream.mask
        if not (stream.inserted and stream.one_prompt) or mask is None:
            return replace(stream, hidden=block(hidden, attn_mask=mask))
        # The start token and the slots see no word, so they are the same in every text.
        prefix = block(hidden[:1, :shared], attn_mask=mask[..., :shared, :shared])
        words = _block_at_positions(block, hidden, slice(shared, None), mask)
        return replace(stream, hidden=torch.cat([prefix.expand(len(words), -1, -1), words], dim=1))

    def pool(self, stream: Stream) -> Tensor:
        pooled: Tensor = self.model.ln_final(self.end_token(stream)) @ self.model.text_projection
        return pooled


class Clip(RetrievalBackbone):
    """`model.architecture` is NAME/TAG. The tag fixes the activation and the preprocessing, so
    they are the same whether its weights come from the hub or from `--weights`.
    """

    model: Any
    repeated_blocks = r".*\.resblocks\.\d+"
    layer_weights: ClassVar = {
        "qkv": r"resblocks\.\d+\.attn\.in_proj_weight",
        "attention_output": r"resblocks\.\d+\.attn\.out_proj\.weight",
        "mlp_norm": r"ln_2\.weight",
        "mlp_in": r"c_fc\.weight",
        "mlp_out": r"c_proj\.weight",
    }

    @classmethod
    def locate(cls, settings: Settings) -> list[Path]:
        name, _, pretrained = _describe(settings)
        repository, _, file = pretrained.get("hf_hub", "").rpartition("/")
        if settings.weights:
            return model_files(settings.weights, repository, [_WEIGHTS_FILE])
        if not repository:
            tags = ", ".join(open_clip.list_pretrained_tags_by_model(name))
            raise BenchmarkError(
                f"Pass --weights, or name {name}/TAG with a tag on the hub: {tags}."
            )
        return hub_files(repository, [file or _WEIGHTS_FILE])

    def load(self, files: Sequence[Path]) -> None:
        name, config, pretrained = _describe(self.settings)
        self.label = f"CLIP {name.removesuffix('-quickgelu')}"
        with uninitialised():
            self.model = open_clip.CLIP(**config)
        load_exactly(self.model, files[0])
        self.image = _ImageTower(self.model.visual, self.settings.prompts.quiet)
        self.text = _TextTower(self.model, self.settings.prompts.quiet)
        self.image_size = self.model.visual.image_size[0]
        if self.settings.model.image_size not in (None, self.image_size):
            raise BenchmarkError(f"{self.label} takes only --model.image_size {self.image_size}.")
        self.mean = pretrained.get("mean") or open_clip.OPENAI_DATASET_MEAN
        self.std = pretrained.get("std") or open_clip.OPENAI_DATASET_STD
        self.resample = Image.Resampling[pretrained.get("interpolation", "bicubic").upper()]
        self._squash = pretrained.get("resize_mode") == "squash"
        self.logit_scale = self.model.logit_scale.exp().item()
        encoders = [self.model.visual.transformer, self.model.transformer]
        if config["quick_gelu"]:
            for mlp in (block.mlp for encoder in encoders for block in encoder.resblocks):
                mlp.gelu = quick_gelu.fold_into(mlp.c_fc, mlp.c_proj)
            self.image.mlp_scale = self.text.mlp_scale = quick_gelu.SLOPE
        self.runtime.cast(self.model.visual.conv1, *encoders)

    def resize(self, image: Image.Image) -> Image.Image:
        if self._squash:
            return super().resize(image)
        return centre_crop(image, self.image_size, self.image_size, self.resample, rounding=round)


def _describe(settings: Settings) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The model's name, its configuration, and what open_clip knows of its pretrained tag."""
    name, _, tag = str(settings.model.architecture).partition("/")
    if name not in open_clip.list_models():
        raise unknown_name("open_clip model", name, filter(_is_plain_vit, open_clip.list_models()))
    if not _is_plain_vit(name):
        raise BenchmarkError(f"{name} is not made of open_clip's own ViT and causal text encoder.")
    tags = open_clip.list_pretrained_tags_by_model(name)
    if tag and tag not in tags:
        raise unknown_name(f"tag of {name}", tag, tags)
    config = open_clip.get_model_config(name)
    pretrained = open_clip.get_pretrained_cfg(name, tag)
    config["quick_gelu"] = config.get("quick_gelu") or pretrained.get("quick_gelu", False)
    return name, config, pretrained


def _is_plain_vit(name: str) -> bool:
    config = open_clip.get_model_config(name)
    return (
        config.keys() <= {"embed_dim", "quick_gelu", "vision_cfg", "text_cfg"}
        and isinstance(config.get("vision_cfg", {}).get("layers"), int)
        and config["text_cfg"].keys() <= _PLAIN_TEXT_KEYS
    )
