"""LPI+'s expert in retrieval: low-rank updates, and what is fitted to their embeddings afterwards.

    score = a weighted mean of cosines: after the updates, after the updates and their maps,
            and after maps of the frozen features
          + a little of the frozen cosine
          - the hubness of the image and of the text

The parts of an embedding stand side by side, so one dot product gives all of this.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmark.method import EmbeddedPairs, Method, Setup, TaskData
from benchmark.settings import Modality, Positive, Weight
from methods._familiarity import Familiarity
from methods._hubness import Hubness, thinned
from methods._maps import CentredMap, fit_maps
from methods.lora import LowRankUpdates

_FROZEN_WEIGHT = 0.1  # in a familiar image's score
_CARRIER = 0.25  # c. An item's hubness moves a score by at most its square.


@dataclass(frozen=True)
class ScoringOptions(Method.Options):
    """These values are those of stored runs that lack them. `LpiPlus.defaults` has today's."""

    updated_weight: Positive = 2.0  # of the cosine before the maps, against those after
    frozen_maps: bool = False  # whether the frozen features have maps too
    hubness_weight: Weight = 0.0  # 0 removes that correction
    fallback: bool = True  # whether the frozen model alone scores an unfamiliar image


class MappedUpdates(LowRankUpdates):
    thread_safe = True
    reads_features = True

    def __init__(self, setup: Setup, rank: int, options: ScoringOptions) -> None:
        super().__init__(setup, rank)
        self.options = options
        width = setup.feature_widths["image"]
        self.image_map = CentredMap(width)
        self.text_map = CentredMap(width)
        self.is_familiar = Familiarity(width)
        if options.frozen_maps:
            self.frozen_image_map = CentredMap(width)
            self.frozen_text_map = CentredMap(width)
        if options.hubness_weight:
            learned_width = (3 if options.frozen_maps else 2) * width
            self.image_hubness = Hubness(learned_width)
            self.text_hubness = Hubness(learned_width)

    def refine_embeddings(
        self, modality: Modality, embeddings: Tensor, features: Tensor | None
    ) -> Tensor:
        """A frozen part and a learned one. An unfamiliar image has only the first."""
        if self.training:  # The maps are fitted to what the updates have learned, afterwards.
            return embeddings
        assert features is not None
        learned = self._learned_part(modality, embeddings, features)
        if self.options.hubness_weight:
            learned = torch.cat([learned, self._hubness_part(modality, learned)], dim=1)
        if modality == "text":
            return torch.cat([features, learned], dim=1)
        if self.options.fallback:
            learned = learned * self.is_familiar(features)[:, None]
        return torch.cat([_FROZEN_WEIGHT * features, learned], dim=1)

    def _learned_part(self, modality: Modality, embeddings: Tensor, features: Tensor) -> Tensor:
        is_image = modality == "image"
        mapped = (self.image_map if is_image else self.text_map)(embeddings)
        if self.options.frozen_maps:
            of_frozen = (self.frozen_image_map if is_image else self.frozen_text_map)(features)
            mapped = F.normalize(torch.cat([mapped, of_frozen], dim=1))
        updated = self.options.updated_weight**0.5 * embeddings
        return F.normalize(torch.cat([updated, mapped], dim=1))

    def _hubness_part(self, modality: Modality, learned: Tensor) -> Tensor:
        """An image's (a, c, s, 0) and a text's (c, b, 0, s) have the dot product c·a + c·b.

        Each s fills its part up to one length, so that scaling to unit length changes no ranking.
        """
        hubness = self.image_hubness if modality == "image" else self.text_hubness
        offset = -self.options.hubness_weight * hubness(learned)
        own = (offset / _CARRIER).clamp(-_CARRIER, _CARRIER)
        carrier = torch.full_like(own, _CARRIER)
        filling = (carrier.square() - own.square()).sqrt()
        zero = torch.zeros_like(own)
        if modality == "image":
            return torch.stack([own, carrier, filling, zero], dim=1)
        return torch.stack([carrier, own, zero, filling], dim=1)

    def fit(self, data: TaskData) -> None:
        self.train()  # The maps are fitted to the embeddings that the training loss saw.
        updated = data.pairs(self)
        self.eval()
        frozen = data.pairs(None)
        fit_maps(self.image_map, self.text_map, updated)
        self.is_familiar.fit(frozen.images)
        if self.options.frozen_maps:
            fit_maps(self.frozen_image_map, self.frozen_text_map, frozen)
        if self.options.hubness_weight:
            self._fit_hubness(updated, frozen)

    def _fit_hubness(self, updated: EmbeddedPairs, frozen: EmbeddedPairs) -> None:
        images = self._learned_part("image", thinned(updated.images), thinned(frozen.images))
        texts = self._learned_part("text", thinned(updated.texts), thinned(frozen.texts))
        self.image_hubness.fit(images, queries=texts)
        self.text_hubness.fit(texts, queries=images)

    def count_trained(self) -> int:
        maps = [part for part in self.children() if isinstance(part, CentredMap)]
        of_maps = sum(values.numel() for own in maps for values in own.buffers())
        return super().count_trained() + of_maps
