"""MoE-Adapters: adapters beside each MLP that all tasks share, and gates of each task's own.

    output += Σ over the two chosen adapters of gate · 0.1 · Up(dropout(ReLU(Down(input))))

After a task, the two adapters of each layer that it chose most often are frozen. After Yu et al.,
"Boosting Continual Learning of Vision-Language Models via Mixture-of-Experts Adapters" (2024).

Shapes: B batch, T tokens, C width, A adapters, W bottleneck.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.method import Expert, Method, Setup, SiteCall, TaskData
from benchmark.settings import Small

_CHOSEN = 2
_SCALE = 0.1
_DROPOUT = 0.1


class Adapters(nn.Module):
    is_frozen: Tensor  # (A,)

    def __init__(self, count: int, width: int, bottleneck: int) -> None:
        super().__init__()
        bound = width**-0.5
        self.down = nn.Parameter(torch.empty(count, width, bottleneck).uniform_(-bound, bound))
        self.down_bias = nn.Parameter(torch.zeros(count, 1, bottleneck))
        self.up = nn.Parameter(torch.zeros(count, bottleneck, width))
        self.up_bias = nn.Parameter(torch.zeros(count, 1, width))
        self.register_buffer("is_frozen", torch.zeros(count, dtype=torch.bool))

    def forward(self, tokens: Tensor, chosen: Tensor) -> Tensor:
        """Each sample's tokens (B, T, C) through its adapter (B,). Frozen ones get no gradient."""
        is_frozen = self.is_frozen[chosen, None, None]
        picked = (weight.index_select(0, chosen) for weight in self.parameters())
        down, down_bias, up, up_bias = (torch.where(is_frozen, w.detach(), w) for w in picked)
        hidden = F.dropout((tokens @ down + down_bias).relu(), _DROPOUT, self.training)
        return _SCALE * (hidden @ up + up_bias)


class Gate(nn.Module):
    times_chosen: Tensor  # (A,), in training

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.preference = nn.Parameter(torch.zeros(width, count))
        self.noise = nn.Parameter(torch.zeros(width, count))
        self.register_buffer("times_chosen", torch.zeros(count, dtype=torch.long))

    def forward(self, summary: Tensor) -> tuple[Tensor, Tensor]:
        """For one token (B, C) of each sample, the gates and the numbers (B, 2) of its adapters."""
        logits = (summary @ self.preference).float()
        if self.training:
            logits = logits + torch.randn_like(logits) * (F.softplus(summary @ self.noise) + 0.01)
        best, chosen = logits.topk(_CHOSEN)
        if self.training:
            self.times_chosen += torch.zeros_like(logits).scatter(1, chosen, 1).sum(0).long()
        return best.softmax(1), chosen


class GatedAdapters(Expert):
    def __init__(self, setup: Setup, bottleneck: int, previous: Expert | None) -> None:
        super().__init__()
        count = _CHOSEN * setup.task_count
        widths = {site.name: site.input_width for site in setup.find_sites("mlp")}
        self.adapted = list(widths)
        self.gates: Any = nn.ModuleDict({name: Gate(count, c) for name, c in widths.items()})
        if previous:
            self.adapters: Any = previous.adapters
        else:
            adapters = {name: Adapters(count, c, bottleneck) for name, c in widths.items()}
            self.adapters = nn.ModuleDict(adapters)

    def intervene(self, call: SiteCall) -> Tensor:
        gates, chosen = self.gates[call.site.name](call.summarise(call.inputs[0]))
        tokens = call.inputs[0].flatten(1, -2)
        output = call.output
        for place in range(_CHOSEN):
            update = self.adapters[call.site.name](tokens, chosen[:, place])
            output = output + (gates[:, place, None, None] * update).view_as(output)
        return output

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Weight decay would move the frozen adapters."""
        return [{"params": list(self.adapters.parameters()), "weight_decay": 0}]


class MoeAdapters(Method):
    label = "MoE-Adapters"
    ignores = ("prompts", "dataset.related")
    defaults: ClassVar[Mapping[str, Any]] = {
        "router": "gaussian",
        "train.optimizer": "adamw",
        "train.rate": 1e-3,
    }

    @dataclass(frozen=True)
    class Options(Method.Options):
        bottleneck: Small = 64  # W

    def new_expert(self) -> Expert:
        previous = next(reversed(self.experts.values()), None)
        return GatedAdapters(self.setup, self.options.bottleneck, previous)

    def after_training(self, task: str, data: TaskData) -> None:
        expert = self.experts[task]
        assert isinstance(expert, GatedAdapters)
        for name, gate in expert.gates.items():
            expert.adapters[name].is_frozen[gate.times_chosen.topk(_CHOSEN).indices] = True
