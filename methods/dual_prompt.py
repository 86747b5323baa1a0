"""DualPrompt: a prompt for all tasks in the first layers, then one a task, found by a learned key.

The original feeds its prompts to attention as prefixes. Here they enter through the slots.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from benchmark.errors import BenchmarkError
from benchmark.method import OVERWRITING, Expert, Method, Setup, Unprompted
from benchmark.settings import Modality, Small, Weight


def _prompts(setup: Setup, layers: int) -> nn.ParameterDict:
    return nn.ParameterDict(
        {m: 0.02 * torch.randn(layers, setup.slots, width) for m, width in setup.widths.items()}
    )


class StackedPrompts(Expert):
    reads_features = True

    def __init__(self, setup: Setup, shared: nn.ParameterDict, own_layers: int) -> None:
        super().__init__()
        self.setup, self.shared, self.own = setup, shared, _prompts(setup, own_layers)
        self.key = nn.ParameterDict(
            {m: 2 * torch.rand(width) - 1 for m, width in setup.feature_widths.items()}
        )

    def prompts(self) -> dict[Modality, Tensor]:
        return {m: torch.cat([self.shared[m], self.own[m]]) for m in self.setup.widths}

    def routing_keys(self) -> dict[Modality, Tensor]:
        return {m: self.key[m] for m in self.setup.feature_widths}


class DualPrompt(Method):
    label = "DualPrompt"
    ignores = (*OVERWRITING, "dataset.related")
    defaults: ClassVar[Mapping[str, Any]] = {"router": "learned", "prompts.depth": 5}

    @dataclass(frozen=True)
    class Options(Method.Options):
        shared_layers: Small = 2
        key_weight: Weight = 1.0

    options: Options

    def new_expert(self) -> Expert:
        if (own_layers := self.setup.depth - self.options.shared_layers) < 1:
            raise BenchmarkError("--prompts.depth must be above --options.shared_layers.")
        earlier = [e.shared for e in self.experts.values() if isinstance(e, StackedPrompts)]
        shared = earlier[0] if earlier else _prompts(self.setup, self.options.shared_layers)
        return StackedPrompts(self.setup, shared, own_layers)

    def extra_losses(self, task: str, features: Unprompted) -> dict[str, Tensor]:
        expert = self.experts[task]
        assert expert is not None
        cosines = [features[m] @ key / key.norm() for m, key in expert.routing_keys().items()]
        return {"key": self.options.key_weight * (1 - torch.stack(cosines).mean())}
