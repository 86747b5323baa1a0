"""DIKI: each task's own keys and values, which every head attends to apart from the tokens.

    head's output += w · softmax(Q Kᵀ / √(head width)) V

In training w = 1. For a query it is sigmoid(log-density of its feature / E - 1) under the task's
Gaussian, which fades the prefixes on unfamiliar input. After Tang et al., "Mind the Interference:
Retaining Pre-trained Knowledge in Parameter Efficient Continual Learning of Vision-Language
Models" (2024).

Shapes: B batch, H heads, N prefixes, C width, E feature width.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.method import Expert, Method, Setup, SiteCall, TaskData
from benchmark.routing.density import fit_gaussian, log_density
from benchmark.settings import Modality, Small


class Prefixes(Expert):
    thread_safe = True
    reads_features = True

    def __init__(self, setup: Setup, options: Diki.Options) -> None:
        super().__init__()
        sites = [site for site in setup.find_sites("attention") if site.layer < options.layers]
        self.adapted = [site.name for site in sites]
        self.fades = options.fade
        self.keys = nn.ParameterDict()
        self.values = nn.ParameterDict()
        for site in sites:
            self.keys[site.name] = torch.empty(options.prefixes, site.output_width).uniform_(-1, 1)
            self.values[site.name] = torch.zeros(options.prefixes, site.output_width)
        self.routed = list(setup.feature_widths)
        for modality, width in setup.feature_widths.items():
            self.register_buffer(f"{modality}_gaussian", torch.zeros(width + 1, width))

    def gaussian(self, tower: Modality) -> Tensor:
        """A tower whose queries are not routed apart shares the other's features, and its w."""
        modality = tower if tower in self.routed else self.routed[0]
        return self.get_buffer(f"{modality}_gaussian")

    def intervene(self, call: SiteCall) -> Tensor:
        queries = call.inputs[0]
        batch, heads = queries.shape[:2]

        def by_head(prefixes: Tensor) -> Tensor:
            """From (N, C) to (B, H, N, C / H)."""
            split = prefixes.to(queries.dtype).view(len(prefixes), heads, -1).transpose(0, 1)
            return split.expand(batch, -1, -1, -1)

        keys = by_head(self.keys[call.site.name])
        values = by_head(self.values[call.site.name])
        attended = F.scaled_dot_product_attention(queries, keys, values)
        if self.fades and not self.training:
            strength = self._familiarity(call)
            strength = strength.repeat_interleave(batch // len(strength))  # for each window
            attended = strength[:, None, None, None] * attended
        return call.output + attended

    def _familiarity(self, call: SiteCall) -> Tensor:
        """w, (B,)"""
        assert call.features is not None
        with torch.autocast(call.features.device.type, enabled=False):
            density = log_density(call.features, self.gaussian(call.site.tower))
        return torch.sigmoid(density / call.features.shape[1] - 1)


class Diki(Method):
    label = "DIKI"
    ignores = ("prompts", "dataset.related")
    defaults: ClassVar[Mapping[str, Any]] = {
        "router": "density",
        "train.optimizer": "adamw",
        "train.rate": 0.01,
    }

    @dataclass(frozen=True)
    class Options(Method.Options):
        prefixes: Small = 8  # N
        layers: Small = 8  # how many of the towers' first layers have them
        fade: bool = True  # If false, w = 1 for queries too.

    def new_expert(self) -> Expert:
        return Prefixes(self.setup, self.options)

    def before_training(self, task: str, data: TaskData) -> None:
        expert = self.experts[task]
        assert isinstance(expert, Prefixes)
        for modality, features in data.features().items():
            expert.gaussian(modality).copy_(fit_gaussian(features))
