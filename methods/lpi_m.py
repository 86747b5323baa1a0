"""LPI-M: low-rank prompts that share their depth factor, with the alignment and task losses.

Shapes: D prompted layers, N slots, C width, R rank, K tasks so far.
"""

from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.method import OVERWRITING, Expert, Method, Setup, Unprompted
from benchmark.settings import Modality, Positive, Small, Weight

Start = Literal["random", "near_zero"]


class LowRankPrompts(Expert):
    """prompt[d, n, c] = mean over r of depth[d, r] · slot[n, r] · channel[c, r]

    The paper draws every factor from N(0, 0.5²). To start near the frozen model, the channel
    factors are a tenth of that. They cannot be zero, since LPI's losses compare directions.
    """

    def __init__(self, setup: Setup, rank: int, start: Start = "random") -> None:
        super().__init__()

        def factor(rows: int, deviation: float = 0.5) -> nn.Parameter:
            return nn.Parameter(deviation * torch.randn(rows, rank))

        channel_deviation = 0.05 if start == "near_zero" else 0.5
        self.depth = factor(setup.depth)
        self.slot = nn.ParameterDict({m: factor(setup.slots) for m in setup.widths})
        self.channel = nn.ParameterDict(
            {m: factor(width, channel_deviation) for m, width in setup.widths.items()}
        )

    def prompts(self) -> dict[Modality, Tensor]:
        return {"image": self._product("image"), "text": self._product("text")}

    def _product(self, modality: Modality) -> Tensor:
        mixes = self.depth[:, None] * self.slot[modality] / self.depth.shape[1]
        return F.linear(mixes, self.channel[modality])


def alignment_loss(image: Tensor, text: Tensor, normalise: bool) -> Tensor:
    """Each layer's image prompt (D, N, C) should match its own text prompt best, and conversely."""
    image, text = image.mean(-1), text.mean(-1)
    if normalise:
        logits = 100 * F.normalize(image, dim=1) @ F.normalize(text, dim=1).T
    else:
        logits = (image / 0.01) @ (text / 0.01).T
    return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal().mean() / 2


def task_loss(prompts: Tensor, related: Tensor, temperature: float, squash_twice: bool) -> Tensor:
    """Pull the prompts (K, D·N·C) of related tasks (K, K) together and push the others apart."""
    unit = F.normalize(prompts, dim=1)
    logits = unit @ unit.T / temperature
    if squash_twice:
        itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
        logits = logits.sigmoid().masked_fill(itself, 1)

    def row_means(costs: Tensor, chosen: Tensor) -> Tensor:
        return (costs * chosen).sum(1) / chosen.sum(1).clamp(min=1)

    return (
        row_means(F.softplus(-logits), related) + row_means(F.softplus(logits), ~related)
    ).mean()


class LpiM(Method):
    label = "LPI-M"
    ignores = OVERWRITING

    @dataclass(frozen=True)
    class Options(Method.Options):
        rank: Small = 4
        start: Start = "random"
        alignment_weight: Weight = 0.1
        alignment_normalised: bool = True
        task_weight: Weight = 0.1
        task_temperature: Positive = 0.01
        task_squash_twice: bool = False

    options: Options

    @classmethod
    def ignored_options(cls, options: Any) -> list[str]:
        ignored = []
        if not options.alignment_weight:
            ignored += ["alignment_normalised"]
        if not options.task_weight:
            ignored += ["task_temperature", "task_squash_twice"]
        return ignored

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self._constants: tuple[dict[Modality, Tensor], Tensor] | None = None

    def new_expert(self) -> Expert:
        return LowRankPrompts(self.setup, self.options.rank, self.options.start)

    def begin_task(self, task: str) -> Expert | None:
        expert = super().begin_task(task)
        self._constants = self._earlier_tasks() if len(self.experts) > 1 else None
        return expert

    def extra_losses(self, task: str, features: Unprompted) -> dict[str, Tensor]:
        options, prompts, losses = self.options, self._flat_prompts(task), {}
        if options.alignment_weight:
            image, text = (p.view(self.setup.depth, self.setup.slots, -1) for p in prompts.values())
            aligned = alignment_loss(image, text, options.alignment_normalised)
            losses["alignment"] = options.alignment_weight * aligned
        if options.task_weight and self._constants:
            earlier, related = self._constants
            image, text = (
                task_loss(
                    torch.cat([earlier[modality], prompt]),
                    related,
                    options.task_temperature,
                    options.task_squash_twice,
                )
                for modality, prompt in prompts.items()
            )
            losses["task"] = options.task_weight * (image + text) / 2
        return losses

    def _flat_prompts(self, task: str) -> dict[Modality, Tensor]:
        expert = self.experts[task]
        assert expert is not None
        return {modality: prompt.view(1, -1) for modality, prompt in expert.prompts().items()}

    @torch.no_grad()
    def _earlier_tasks(self) -> tuple[dict[Modality, Tensor], Tensor]:
        """The finished tasks' prompts, and which of all tasks so far are related."""
        tasks = list(self.experts)
        finished = [self._flat_prompts(task) for task in tasks[:-1]]
        earlier = {m: torch.cat([prompts[m] for prompts in finished]) for m in self.setup.widths}
        related = [[a == b or {a, b} in self.setup.related for b in tasks] for a in tasks]
        return earlier, torch.tensor(related, device=earlier["text"].device)
