"""LPI+: low-rank updates that build on one another, and an interaction of the two modalities.

A task starts from an earlier task's expert, or from the frozen model if none is similar. So what
tasks share need not be learned afresh, and their experts stay close enough for one's image to meet
another's caption. In retrieval the interaction is of images with texts, and in grounding of words
with places.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

from benchmark.method import Expert, Method, Setup, TaskData
from benchmark.settings import Small, Weight
from methods._mapped_updates import MappedUpdates, ScoringOptions
from methods._places import PlacedUpdates
from methods.lora import LowRankUpdates, with_mlps


class LpiPlus(Method):
    label = "LPI+"
    ignores = ("prompts", "dataset.related")
    defaults: ClassVar[Mapping[str, Any]] = {
        "options.maps": True,
        "options.updated_weight": 4.0,
        "options.frozen_maps": True,
        "options.hubness_weight": 0.5,
        "options.inherit_if_familiar": True,
    }

    @dataclass(frozen=True)
    class Options(ScoringOptions):
        """A stored run that lacks an option had the value here, so new defaults go elsewhere."""

        rank: Small = 4  # of each update
        layers: Small = 4  # how many of the towers' last layers are updated
        mlp: bool = False  # whether their MLPs are updated too
        inherit: bool = True  # whether a task starts from the previous task's expert
        place_gain: Weight = 1.5  # on the interaction of words with places; 0 removes it
        maps: bool = False  # whether retrieval has the interaction of images with texts
        inherit_if_familiar: bool = False  # with the maps: only from a task with similar images

    options: Options

    @classmethod
    def ignored_options(cls, options: Any) -> list[str]:
        if not options.maps:
            return ["inherit_if_familiar", *(option.name for option in fields(ScoringOptions))]
        return [] if options.inherit else ["inherit_if_familiar"]

    def new_expert(self) -> Expert | None:
        if self.options.inherit and self.experts:
            previous = list(self.experts.values())[-1]
            return copy.deepcopy(previous)
        return self._fresh_expert()

    def _fresh_expert(self) -> Expert:
        options = self.options
        setup = self._last_layers(with_mlps(self.setup) if options.mlp else self.setup)
        if setup.has_boxes and options.place_gain:
            return PlacedUpdates(setup, options.rank, options.place_gain)
        if not setup.has_boxes and options.maps:
            return MappedUpdates(setup, options.rank, options)
        return LowRankUpdates(setup, options.rank)

    def _last_layers(self, setup: Setup) -> Setup:
        """The backward pass ends at the lowest of these, which makes training cheap."""
        first = setup.layers - self.options.layers
        kept = {n: widths for n, widths in setup.projections.items() if setup.layer_of[n] >= first}
        return replace(setup, projections=kept)

    def before_training(self, task: str, data: TaskData) -> None:
        """Only now can the task's images be compared with those of earlier tasks."""
        if not (self.options.inherit and self.options.inherit_if_familiar):
            return
        mapped = [own for own in self.experts.values() if isinstance(own, MappedUpdates)]
        if len(mapped) < 2:
            return
        *earlier, expert = mapped
        images = data.features()["image"]
        similar = [own for own in earlier if own.is_familiar(images).float().mean() > 0.5]
        start = similar[-1] if similar else self._fresh_expert()
        expert.load_state_dict(start.state_dict())

    def after_training(self, task: str, data: TaskData) -> None:
        expert = self.experts[task]
        if isinstance(expert, MappedUpdates):
            expert.fit(data)
