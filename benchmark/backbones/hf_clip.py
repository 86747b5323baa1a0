"""CLIP for retrieval, on transformers' modules: the form that most fine-tuned CLIPs have."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor
from transformers import CLIPModel

from benchmark.backbones.clip_towers import ClipImageTower, ClipTextTower
from benchmark.backbones.cropping import centre_crop
from benchmark.backbones.huggingface import TransformersBackbone, fold_quick_gelu, image_processing
from benchmark.backbones.retrieval import RetrievalBackbone
from benchmark.backbones.towers import Stream
from benchmark.errors import BenchmarkError


class _ImageTower(ClipImageTower):
    def __init__(self, clip: Any, quiet_slots: bool) -> None:
        self.model = clip.vision_model
        self.projection = clip.visual_projection
        self.quiet_slots = quiet_slots
        self.layers = len(self.model.encoder.layers)
        self.width = self.projection.in_features

    def embed_patches(self, inputs: Tensor) -> Tensor:
        embedded: Tensor = self.model.embeddings(inputs, interpolate_pos_encoding=True)
        return embedded

    def step(self, stream: Stream, layer: int) -> Stream:
        # The first prompt passes through the first LayerNorm, as in the paper's code.
        hidden = stream.hidden if layer else self.model.pre_layrnorm(stream.hidden)
        return replace(stream, hidden=self.model.encoder.layers[layer](hidden, stream.mask))

    def pool(self, stream: Stream) -> Tensor:
        pooled: Tensor = self.projection(self.model.post_layernorm(stream.hidden[:, 0]))
        return pooled


class _TextTower(ClipTextTower):
    def __init__(self, clip: Any, tokenizer: Any, quiet_slots: bool) -> None:
        self.model = clip.text_model
        self.projection = clip.text_projection
        self.tokenizer = tokenizer
        self.quiet_slots = quiet_slots
        self.layers = len(self.model.encoder.layers)
        self.width = self.projection.in_features
        self.limit = self.model.config.max_position_embeddings

    def token_ids(self, words: str) -> list[int]:
        return list(self.tokenizer.encode(words, verbose=False))

    def embed_words(self, ids: Tensor) -> Tensor:
        embedded: Tensor = self.model.embeddings.token_embedding(ids)
        return embedded

    def step(self, stream: Stream, layer: int) -> Stream:
        hidden = stream.hidden
        if layer == 0:
            hidden = self.with_positions(stream, self.model.embeddings.position_embedding.weight)
        return replace(stream, hidden=self.model.encoder.layers[layer](hidden, stream.mask))

    def pool(self, stream: Stream) -> Tensor:
        pooled: Tensor = self.projection(self.model.final_layer_norm(self.end_token(stream)))
        return pooled


class TransformersClip(TransformersBackbone, RetrievalBackbone):
    """`model.architecture` is the hub's name for it, and `--weights` a folder in its place."""

    label = "CLIP (transformers)"
    model_class = CLIPModel
    vocabulary_files = ("vocab.json", "merges.txt")

    def load(self, files: Sequence[Path]) -> None:
        tokenizer = self.load_pretrained(files)
        vision = self.model.vision_model
        text = self.model.text_model
        self.image = _ImageTower(self.model, self.settings.prompts.quiet)
        self.text = _TextTower(self.model, tokenizer, self.settings.prompts.quiet)
        self.logit_scale = self.model.logit_scale.exp().item()
        self._read_resizing(files[2])
        fold_quick_gelu(self.image, vision.encoder)
        fold_quick_gelu(self.text, text.encoder)
        self.runtime.cast(vision.embeddings, vision.encoder, text.encoder)

    def _read_resizing(self, path: Path) -> None:
        """The processor's sizes are for the native image size, and are scaled with the chosen."""
        described = image_processing(path)
        native = self.model.config.vision_config.image_size
        size = described.get("size", native)
        shorter_side = size.get("shortest_edge") if isinstance(size, dict) else size
        if shorter_side is None and size != {"height": native, "width": native}:
            raise BenchmarkError(f"{path} resizes to {size}, which is not the model's {native}.")
        self._shorter_side = shorter_side and shorter_side * self.image_size // native
        self.resample = Image.Resampling(described.get("resample", Image.Resampling.BICUBIC))

    def resize(self, image: Image.Image) -> Image.Image:
        if self._shorter_side is None:
            return super().resize(image)
        return centre_crop(image, self._shorter_side, self.image_size, self.resample, rounding=int)
