"""LPI+: low-rank updates that build on one another, and an interaction of the two modalities.

Each task starts from the previous task's expert, and the first from the frozen model itself. So
what tasks share need not be learned afresh, and the experts stay close enough for one's image to
meet another's caption. In retrieval the interaction is of images with texts, and in grounding of
words with places.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmark.method import Expert, Method, Setup, TaskData
from benchmark.settings import Modality, Positive, Small, Weight
from methods._familiarity import Familiarity
from methods._maps import CentredMap, fit_maps
from methods._places import PlacedUpdates
from methods.lora import LowRankUpdates, with_mlps

_FROZEN_WEIGHT = 0.1  # in a familiar image's score


class MappedUpdates(LowRankUpdates):
    """An embedding is a frozen part and a learned part, side by side. A text has both in full.

    An unfamiliar image has only the first, so the frozen model alone scores it. A familiar one has
    mostly the second, whose cosine is a weighted mean of those before and after the maps.
    """

    thread_safe = True
    reads_features = True

    def __init__(self, setup: Setup, options: LpiPlus.Options) -> None:
        super().__init__(setup, options.rank)
        self.options = options
        self.image_map = CentredMap(setup.feature_widths["image"])
        self.text_map = CentredMap(setup.feature_widths["text"])
        self.is_familiar = Familiarity(setup.feature_widths["image"])

    def refine_embeddings(
        self, modality: Modality, embeddings: Tensor, features: Tensor | None
    ) -> Tensor:
        if self.training:  # The maps are fitted to what the updates have learned, afterwards.
            return embeddings
        assert features is not None
        updated = self.options.updated_weight**0.5 * embeddings
        mapped = self.image_map(embeddings) if modality == "image" else self.text_map(embeddings)
        learned = F.normalize(torch.cat([updated, mapped], dim=1))
        if modality == "text":
            return torch.cat([features, learned], dim=1)
        if self.options.fallback:
            learned = learned * self.is_familiar(features)[:, None]
        return torch.cat([_FROZEN_WEIGHT * features, learned], dim=1)

    def fit(self, data: TaskData) -> None:
        self.train()  # The maps are fitted to the embeddings that the training loss saw.
        pairs = data.pairs(self)
        self.eval()
        fit_maps(self.image_map, self.text_map, pairs)
        self.is_familiar.fit(data.features()["image"])

    def count_trained(self) -> int:
        of_maps = [*self.image_map.buffers(), *self.text_map.buffers()]
        return super().count_trained() + sum(values.numel() for values in of_maps)


class LpiPlus(Method):
    label = "LPI+"
    ignores = ("prompts", "dataset.related")
    defaults: ClassVar[Mapping[str, Any]] = {"options.maps": True}

    @dataclass(frozen=True)
    class Options(Method.Options):
        """A stored run that lacks an option had the value here, so new defaults go elsewhere."""

        rank: Small = 4  # of each update
        layers: Small = 4  # how many of the towers' last layers are updated
        mlp: bool = False  # whether their MLPs are updated too
        inherit: bool = True  # whether a task starts from the previous task's expert
        place_gain: Weight = 1.5  # on the interaction of words with places; 0 removes it
        maps: bool = False  # whether retrieval has the interaction of images with texts
        updated_weight: Positive = 2.0  # of the cosine before the maps, against the one after
        fallback: bool = True  # whether the frozen model alone scores an unfamiliar image

    options: Options

    @classmethod
    def ignored_options(cls, options: Any) -> list[str]:
        return [] if options.maps else ["updated_weight", "fallback"]

    def new_expert(self) -> Expert | None:
        options = self.options
        if options.inherit and self.experts:
            previous = list(self.experts.values())[-1]
            return copy.deepcopy(previous)
        setup = self._last_layers(with_mlps(self.setup) if options.mlp else self.setup)
        if setup.has_boxes and options.place_gain:
            return PlacedUpdates(setup, options.rank, options.place_gain)
        if not setup.has_boxes and options.maps:
            return MappedUpdates(setup, options)
        return LowRankUpdates(setup, options.rank)

    def _last_layers(self, setup: Setup) -> Setup:
        """The backward pass ends at the lowest of these, which makes training cheap."""
        first = setup.layers - self.options.layers
        kept = {n: widths for n, widths in setup.projections.items() if setup.layer_of[n] >= first}
        return replace(setup, projections=kept)

    def after_training(self, task: str, data: TaskData) -> None:
        expert = self.experts[task]
        if isinstance(expert, MappedUpdates):
            expert.fit(data)
