"""SigLIP for retrieval, on transformers' modules."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import SiglipModel

from benchmark.backbones.huggingface import TransformersBackbone
from benchmark.backbones.retrieval import RetrievalBackbone
from benchmark.backbones.towers import Stream, TextTower, Tokens, Tower
from benchmark.compute.runtime import Runtime
from benchmark.data.examples import Text


class _SiglipTower(Tower):
    start_tokens = 0

    def __init__(self, model: Any) -> None:
        self.model = model
        self.layers = len(model.encoder.layers)
        self.width = model.config.hidden_size

    def step(self, stream: Stream, layer: int) -> Stream:
        return replace(stream, hidden=self.model.encoder.layers[layer](stream.hidden, None))


class _ImageTower(_SiglipTower):
    def __init__(self, model: Any, runtime: Runtime) -> None:
        super().__init__(model)
        self.runtime = runtime

    def embed(self, inputs: Tensor, inserted: int) -> Stream:
        hidden = self.model.embeddings(inputs, interpolate_pos_encoding=True)
        return Stream(self.with_slots(hidden, inserted), inserted)

    def pool(self, stream: Stream) -> Tensor:
        with self.runtime.autocast():
            pooled: Tensor = self.model.head(self.model.post_layernorm(self.without_slots(stream)))
        return pooled


class _TextTower(_SiglipTower, TextTower):
    def __init__(self, model: Any, tokenizer: Any) -> None:
        super().__init__(model)
        self.tokenizer = tokenizer
        self.limit = model.config.max_position_embeddings
        self.pad_id = tokenizer.pad_token_id

    def token_ids(self, words: str) -> list[int]:
        return list(self.tokenizer.encode(words, verbose=False))

    def tokenize(self, texts: Sequence[Text], inserted: int, least: int) -> Tokens:
        # The model attends to its padding and pools the last position, so the length is fixed.
        return super().tokenize(texts, inserted, self.limit)

    def embed(self, inputs: Tokens, inserted: int) -> Stream:
        return Stream(self.with_slots(self.model.embeddings(inputs.ids), inserted), inserted)

    def pool(self, stream: Stream) -> Tensor:
        pooled: Tensor = self.model.head(self.model.final_layer_norm(stream.hidden[:, -1]))
        return pooled


class Siglip(TransformersBackbone, RetrievalBackbone):
    label = "SigLIP"
    model_class = SiglipModel
    vocabulary_files = ("spiece.model",)

    def load(self, files: Sequence[Path]) -> None:
        tokenizer = self.load_pretrained(files)
        vision = self.model.vision_model
        text = self.model.text_model
        self.image = _ImageTower(vision, self.runtime)
        self.text = _TextTower(text, tokenizer)
        self.logit_scale = self.model.logit_scale.exp().item()
        self.runtime.cast(vision.embeddings, vision.encoder, text.encoder)
