"""What a backbone of the grounding track provides.

Shapes: B batch, P candidate boxes, E feature width.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from benchmark.backbones.base import Backbone
from benchmark.backbones.towers import Activations, Stream, Tokens
from benchmark.method import Expert, Losses
from benchmark.settings import Modality

TOP_BOXES = 10


class Pairs(NamedTuple):
    """Expressions with the distinct images that they refer to."""

    pixels: Tensor | Activations
    tokens: Tokens
    pairing: Tensor | None  # (B,): each text's row of `pixels`; None when they are in step
    features: Tensor | None = None  # (B, E): of each text's image, for an expert that reads them


class GroundingBackbone(Backbone):
    """Finds the boxes that fit an expression."""

    track = "grounding"
    towers_of_query: ClassVar = {"image": ("image", "text")}

    def predictions(self, pairs: Pairs, expert: Expert | None) -> Any:
        """`predict`, with the expert's weights in place."""
        return self.with_weights_of(expert, self.towers, partial(self.predict, pairs, expert))

    def run_pairs(
        self, pairs: Pairs, expert: Expert | None
    ) -> tuple[dict[Modality, Stream], Tensor | None]:
        """In grounding the towers run side by side, and so may see each other."""
        inputs: dict[Modality, Any] = {"image": pairs.pixels, "text": pairs.tokens}
        return self.run_towers(inputs, expert, pairs.features, pairs.pairing)

    def rescoring(self, expert: Expert, tokens: Tokens, boxes: Tensor, logits: Tensor) -> Tensor:
        """What the expert adds to the logits (B, P) of boxes (B, P, 4) with corners in 0..1."""
        embedded = self.embed("text", tokens, 0).hidden.float()
        places = torch.arange(embedded.shape[1], device=embedded.device)
        is_word = (places >= self.text.start_tokens) & (places < tokens.lengths[:, None] - 1)
        candidates = boxes.detach().clamp(0, 1), logits.detach()
        return expert.rescore(*candidates, embedded * is_word[..., None])

    @abstractmethod
    def predict(self, pairs: Pairs, expert: Expert | None) -> Any:
        """The model's own outputs, in whatever form the methods below read."""

    @abstractmethod
    def candidates(self, predictions: Any, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """The logits (B, P) of all boxes, and their corners in 0..1 (B, P, 4)."""

    @abstractmethod
    def targets(self, boxes: Tensor, sizes: Tensor, mirrored: Tensor) -> tuple[Tensor, ...]:
        """Training targets, a row a sample, from (x, y, w, h) boxes in images of (w, h) sizes.

        They carry the whole batch's normalisers, so the losses of its parts add up to its loss.
        """

    @abstractmethod
    def losses(self, predictions: Any, tokens: Tokens, targets: Sequence[Tensor]) -> Losses:
        """The model's own detection losses, by name."""

    @abstractmethod
    def detect(self, predictions: Any, tokens: Tokens) -> Tensor:
        """(B, TOP_BOXES, 5): corners in 0..1 and a score, best first.

        An absent box is all zeros. A prediction that is not finite shows here too.
        """
