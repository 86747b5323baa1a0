"""A backbone from its parts: two small transformers, with seeded weights in place of real ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.backbones.retrieval import RetrievalBackbone
from benchmark.backbones.towers import CausalTextTower, Stream, Tokens, Tower
from benchmark.settings import Settings, Small

WIDTH = 32


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)
        self.norm2 = nn.LayerNorm(WIDTH)
        self.fc1 = nn.Linear(WIDTH, 4 * WIDTH)
        self.fc2 = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, hidden: Tensor, mask: Tensor | None) -> Tensor:
        one_head = self.qkv(self.norm1(hidden))[:, None].chunk(3, dim=-1)
        attended = F.scaled_dot_product_attention(*one_head, attn_mask=mask)
        hidden = hidden + self.out(attended[:, 0])
        return hidden + self.fc2(F.gelu(self.fc1(self.norm2(hidden))))


class Encoder(Tower):
    width = WIDTH

    def __init__(self, embedding: nn.Module, layers: int) -> None:
        self.embedding = embedding
        self.blocks = nn.ModuleList(Layer() for _ in range(layers))
        self.layers = layers

    def step(self, stream: Stream, layer: int) -> Stream:
        return replace(stream, hidden=self.blocks[layer](stream.hidden, stream.mask))


class ImageTower(Encoder):
    start_tokens = 0

    def embed(self, inputs: Tensor, inserted: int) -> Stream:
        patches = self.embedding(inputs).flatten(2).mT.float()
        return Stream(self.with_slots(patches, inserted), inserted)

    def pool(self, stream: Stream) -> Tensor:
        return self.without_slots(stream).mean(1)


class ByteTower(Encoder, CausalTextTower):
    limit = 64

    def token_ids(self, words: str) -> list[int]:
        return [256, *words.encode(), 257]

    def embed(self, inputs: Tokens, inserted: int) -> Stream:
        return self.first_stream(self.embedding(inputs.ids), inputs, inserted)

    def pool(self, stream: Stream) -> Tensor:
        return self.end_token(stream)


class SmallEncoders(RetrievalBackbone):
    label = "Small encoders"
    image_size = 64
    mean = (0.5, 0.5, 0.5)
    std = (0.25, 0.25, 0.25)
    logit_scale = 20.0
    defaults: ClassVar = {"prompts.depth": 3, "train.rate": 0.001}
    ignores = ("model.architecture", "model.image_size")
    layer_weights: ClassVar = {
        "qkv": r"qkv\.weight",
        "attention_output": r"out\.weight",
        "mlp_norm": r"norm2\.weight",
        "mlp_in": r"fc1\.weight",
        "mlp_out": r"fc2\.weight",
    }

    @dataclass(frozen=True)
    class Options(RetrievalBackbone.Options):
        layers: Small = 3

    @classmethod
    def locate(cls, settings: Settings) -> list[Path]:
        return []  # A real one lists its checkpoint, which `settings.weights` may name.

    def load(self, files: Sequence[Path]) -> None:
        torch.manual_seed(0)
        self.image = ImageTower(nn.Conv2d(3, WIDTH, 8, stride=8), self.options.layers)
        self.text = ByteTower(nn.Embedding(258, WIDTH), self.options.layers)
        parts = [self.image.embedding, self.image.blocks, self.text.embedding, self.text.blocks]
        self.model = nn.ModuleList(parts)
