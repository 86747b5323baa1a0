"""GLIP's text tower: transformers' BERT-base, and which of its tokens name the target."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from tokenizers import BertWordPieceTokenizer
from torch import Tensor

from benchmark.backbones.towers import Stream, TextTower, Tokens
from benchmark.data.examples import Text
from benchmark.errors import BenchmarkError


def valid_tokens(tokens: Tokens) -> Tensor:
    """(B, T): False on padding."""
    return torch.arange(tokens.ids.shape[1], device=tokens.ids.device) < tokens.lengths[:, None]


class BertTower(TextTower):
    limit = 256

    def __init__(self, bert: Any, vocabulary: Path, annotated_spans: bool) -> None:
        self.model = bert
        self.annotated_spans = annotated_spans
        self.layers = len(bert.encoder.layer)
        self.width = bert.config.hidden_size
        if len(vocabulary.read_bytes().splitlines()) != bert.config.vocab_size:
            raise BenchmarkError(f"{vocabulary} is not the vocabulary of bert-base-uncased.")
        self.tokenizer = BertWordPieceTokenizer(str(vocabulary), lowercase=True)

    def token_ids(self, words: str) -> list[int]:
        return list(self.tokenizer.encode(words).ids)

    def tokenize(self, texts: Sequence[Text], inserted: int, least: int) -> Tokens:
        tokens = super().tokenize(texts, inserted, least)
        positive = torch.zeros_like(tokens.ids, dtype=torch.bool)
        for row, (text, length) in enumerate(zip(texts, tokens.lengths.tolist(), strict=True)):
            for first, last in self._positive_ranges(text, length):
                positive[row, first : min(last + 1, length - 1)] = True
        return tokens._replace(positive=positive)

    def _positive_ranges(self, text: Text, length: int) -> list[tuple[int, int]]:
        if not self.annotated_spans or text.spans is None:
            return [(1, length - 2)]
        encoding = self.tokenizer.encode(text.words)

        def token_at(*characters: int) -> int | None:
            """A span may begin or end on a space, so the next two characters are tried too."""
            found = (encoding.char_to_token(at) for at in characters if 0 <= at < len(text.words))
            return next((token for token in found if token is not None), None)

        ranges = [(token_at(b, b + 1, b + 2), token_at(e - 1, e - 2, e - 3)) for b, e in text.spans]
        return [(first, last) for first, last in ranges if first is not None and last is not None]

    def embed(self, inputs: Tokens, inserted: int) -> Stream:
        hidden = self.with_slots(self.model.embeddings(inputs.ids), inserted)
        padding = F.pad(~valid_tokens(inputs), (inserted, 0))[:, None, None]
        return Stream(hidden, inserted, torch.where(padding, -torch.inf, 0.0))

    def step(self, stream: Stream, layer: int) -> Stream:
        return replace(stream, hidden=self.model.encoder.layer[layer](stream.hidden, stream.mask))

    def is_token(self, stream: Stream) -> Tensor:
        assert stream.mask is not None
        return stream.mask[:, 0, 0] == 0

    def pool(self, stream: Stream) -> Tensor:
        """The mean of the tokens. GLIP itself pools nothing."""
        assert stream.mask is not None
        return (stream.mask[:, 0].softmax(-1) @ stream.hidden)[:, 0]
