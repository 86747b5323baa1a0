"""A frozen encoder that can be stepped layer by layer.

Shapes: B batch, T tokens, N slots, C width.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmark.data.examples import Text


class Activations(NamedTuple):
    """Images or texts that have been through their tower's first layers."""

    layer: int  # the first that is still to run
    hidden: Tensor
    maps: tuple[Tensor, ...]


class Tokens(NamedTuple):
    ids: Tensor  # (B, T), padded on the right
    lengths: Tensor  # (B,), with the start and end tokens
    positive: Tensor | None = None  # (B, T): the tokens that name the target
    activations: Activations | None = None  # if they were kept from an earlier pass


@dataclass(frozen=True)
class Stream:
    """A tower's state between two layers."""

    hidden: Tensor  # (B, T, C), or a map with channels last
    inserted: int = 0  # how many of the tokens are inserted slots
    mask: Tensor | None = None  # added to the attention scores
    ends: Tensor | None = None  # (B,): where each text's end token is
    maps: tuple[Tensor, ...] = ()  # outputs of finished stages
    one_prompt: bool = True  # whether all rows got the same prompts

    def select(self, rows: Tensor) -> Stream:
        """Repeat each image for the texts that refer to it."""
        maps = tuple(stage.index_select(0, rows) for stage in self.maps)
        return replace(self, hidden=self.hidden.index_select(0, rows), maps=maps)


class Tower(ABC):
    """The defaults here suit a sequence of tokens.

    Inserted slots follow its start token. Overlaid slots are its first positions.
    """

    layers: int
    width: int  # C
    start_tokens = 1  # how many tokens stand before the words or patches
    mlp_scale = 1.0  # the factor on the MLPs' hidden units, if QuickGELU is folded into them

    @abstractmethod
    def embed(self, inputs: Any, inserted: int) -> Stream:
        """The state before the first layer, with `inserted` empty slots."""

    @abstractmethod
    def step(self, stream: Stream, layer: int) -> Stream:
        """Run one layer."""

    @abstractmethod
    def pool(self, stream: Stream) -> Tensor:
        """One vector an item, from the state after the last layer."""

    def read_slots(self, stream: Stream, layer: int, count: int) -> Tensor:
        """The slots, (B, N, C)."""
        first = self.start_tokens if stream.inserted else 0
        return stream.hidden[:, first : first + count]

    def write_slots(self, stream: Stream, layer: int, slots: Tensor) -> Stream:
        first = self.start_tokens if stream.inserted else 0
        before = stream.hidden[:, :first]
        after = stream.hidden[:, first + slots.shape[1] :]
        return replace(stream, hidden=torch.cat([before, slots, after], dim=1))

    def fusion_source(self, stream: Stream, slots: Tensor) -> Tensor:
        """What the other tower's fusion reads, (B, N, C)."""
        return slots

    def is_token(self, stream: Stream) -> Tensor | None:
        """(B, T): false at padding that the tower does not read. None if there is none."""
        return None

    def summarise(self, stream: Stream, hidden: Tensor) -> Tensor:
        """One vector (B, C) that stands for all tokens (B, ..., C) inside a layer."""
        return hidden[:, 0] if self.start_tokens else hidden.flatten(1, -2).mean(1)

    def with_slots(self, hidden: Tensor, count: int) -> Tensor:
        """Insert `count` zero tokens after the start token."""
        empty = hidden.new_zeros(len(hidden), count, hidden.shape[2])
        return torch.cat(
            [hidden[:, : self.start_tokens], empty, hidden[:, self.start_tokens :]], dim=1
        )

    def _quieted(self, stream: Stream) -> Stream:
        """Let all inserted slots together draw one token's share of attention.

        At their full share they drown the pretrained tokens before anything is learned.
        """
        if not stream.inserted:
            return stream
        if stream.mask is None:
            tokens = stream.hidden.shape[1]
            mask = stream.hidden.new_zeros(1, 1, tokens, tokens)
        else:
            mask = stream.mask.clone()
        slots = slice(self.start_tokens, self.start_tokens + stream.inserted)
        mask[..., slots] -= math.log(stream.inserted)
        return replace(stream, mask=mask)

    def without_slots(self, stream: Stream) -> Tensor:
        if not stream.inserted:
            return stream.hidden
        after = stream.hidden[:, self.start_tokens + stream.inserted :]
        return torch.cat([stream.hidden[:, : self.start_tokens], after], dim=1)


class TextTower(Tower):
    limit: int  # the most tokens that the model takes
    pad_id = 0

    @abstractmethod
    def token_ids(self, words: str) -> list[int]:
        """The whole text, with its start and end tokens."""

    def room(self, inserted: int) -> int:
        """How many of a text's tokens fit beside the inserted slots."""
        return self.limit

    def is_longer(self, words: str, room: int) -> bool:
        # A token takes at least a byte, which settles most texts without tokenising them.
        return len(words.encode()) + 3 > room and len(self.token_ids(words)) > room

    def tokenize(self, texts: Sequence[Text], inserted: int, least: int) -> Tokens:
        """Cut long texts, keeping the end token, and pad to the longest or to `least`."""
        room = self.room(inserted)
        rows = [self.token_ids(text.words) for text in texts]
        rows = [row if len(row) <= room else [*row[: room - 1], row[-1]] for row in rows]
        width = max(least, *map(len, rows))
        ids = [row + [self.pad_id] * (width - len(row)) for row in rows]
        return Tokens(torch.tensor(ids), torch.tensor([len(row) for row in rows]))

    def padded(self, tokens: Tokens, width: int) -> Tokens:
        padding = 0, width - tokens.ids.shape[1]
        positive = None if tokens.positive is None else F.pad(tokens.positive, padding)
        return Tokens(F.pad(tokens.ids, padding, value=self.pad_id), tokens.lengths, positive)


class CausalTextTower(TextTower):
    """Each token sees only those before it, so padding needs no mask of its own."""

    def first_stream(self, hidden: Tensor, tokens: Tokens, inserted: int) -> Stream:
        """From the embedded tokens: with the slots, the mask, and where each text ends."""
        hidden = self.with_slots(hidden, inserted)
        mask = hidden.new_full((1, 1, hidden.shape[1], hidden.shape[1]), -torch.inf).triu(1)
        return Stream(hidden, inserted, mask, ends=tokens.lengths - 1 + inserted)

    def is_token(self, stream: Stream) -> Tensor:
        assert stream.ends is not None
        positions = torch.arange(stream.hidden.shape[1], device=stream.ends.device)
        return positions <= stream.ends[:, None]

    def summarise(self, stream: Stream, hidden: Tensor) -> Tensor:
        assert stream.ends is not None
        return hidden.take_along_dim(stream.ends[:, None, None], dim=1)[:, 0]

    def end_token(self, stream: Stream) -> Tensor:
        return self.summarise(stream, stream.hidden)

    def fusion_source(self, stream: Stream, slots: Tensor) -> Tensor:
        if not stream.inserted:
            return slots
        # Inserted slots come before the words and never see them; the end token has seen them all.
        return self.end_token(stream)[:, None].expand_as(slots)
