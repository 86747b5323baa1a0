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


def _near_zero(*shape: int) -> Tensor:
    return 0.02 * torch.randn(shape)


def _random_prompts(setup: Setup, layers: int) -> nn.ParameterDict:
    """A prompt (layers, N, C) for each tower."""
    prompts = {m: _near_zero(layers, setup.slots, c) for m, c in setup.widths.items()}
    return nn.ParameterDict(prompts)


class StackedPrompts(Expert):
    """The shared prompt enters the first layers, and the task's own prompt the next ones."""

    reads_features = True
    thread_safe = True

    def __init__(self, setup: Setup, shared: nn.ParameterDict, own_layers: int) -> None:
        super().__init__()
        self.setup = setup
        self.shared = shared
        self.own = _random_prompts(setup, own_layers)
        # A small task has too few steps to turn a long key towards its features.
        keys = {m: _near_zero(width) for m, width in setup.feature_widths.items()}
        self.key = nn.ParameterDict(keys)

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
        shared_layers: Small = 2  # layers whose prompt all tasks share
        key_weight: Weight = 1.0  # of the loss that pulls a key towards its task's features

    options: Options

    def new_expert(self) -> Expert:
        own_layers = self.setup.depth - self.options.shared_layers
        if own_layers < 1:
            raise BenchmarkError("--prompts.depth must be above --options.shared_layers.")
        first_expert = next(iter(self.experts.values()), None)
        if isinstance(first_expert, StackedPrompts):
            shared = first_expert.shared
        else:
            shared = _random_prompts(self.setup, self.options.shared_layers)
        return StackedPrompts(self.setup, shared, own_layers)

    def extra_losses(self, task: str, features: Unprompted) -> dict[str, Tensor]:
        expert = self.experts[task]
        assert expert is not None
        cosines = [features[m] @ key / key.norm() for m, key in expert.routing_keys().items()]
        distance = 1 - torch.stack(cosines).mean()
        return {"key": self.options.key_weight * distance}
