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
from methods._lpi_losses import alignment_loss, task_loss

Start = Literal["random", "near_zero"]


class LowRankPrompts(Expert):
    """prompt[d, n, c] = mean over r of depth[d, r] · slot[n, r] · channel[c, r]

    The paper draws every factor from N(0, 0.5²). To start near the frozen model, the channel
    factors are a tenth of that. They cannot be zero, since LPI's losses compare directions.
    """

    thread_safe = True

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
        rank = self.depth.shape[1]
        mixes = self.depth[:, None] * self.slot[modality] / rank
        return F.linear(mixes, self.channel[modality])  # (D, N, R) -> (D, N, C)


class LpiM(Method):
    label = "LPI-M"
    ignores = OVERWRITING

    @dataclass(frozen=True)
    class Options(Method.Options):
        rank: Small = 4  # R
        start: Start = "random"  # how large the prompts are before training
        alignment_weight: Weight = 0.1
        alignment_normalised: bool = True  # whether the alignment loss uses cosines
        task_weight: Weight = 0.1
        task_temperature: Positive = 0.01  # divides the cosines between tasks' prompts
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
        # The task loss's inputs that stay fixed during a task. `begin_task` computes them.
        self._earlier_prompts: dict[Modality, Tensor] = {}  # (K - 1, D·N·C) for each tower
        self._related = torch.empty(0)  # (K, K)

    def new_expert(self) -> Expert:
        return LowRankPrompts(self.setup, self.options.rank, self.options.start)

    def begin_task(self, task: str) -> Expert | None:
        finished = [self._prompts_of(name) for name in self.experts]
        expert = super().begin_task(task)
        if finished:
            for modality in self.setup.widths:
                rows = [prompts[modality].detach().flatten() for prompts in finished]
                self._earlier_prompts[modality] = torch.stack(rows)
            tasks = list(self.experts)
            related = [[a == b or {a, b} in self.setup.related for b in tasks] for a in tasks]
            self._related = torch.tensor(related, device=finished[0]["text"].device)
        return expert

    def extra_losses(self, task: str, features: Unprompted) -> dict[str, Tensor]:
        options = self.options
        prompts = self._prompts_of(task)
        losses = {}
        if options.alignment_weight:
            loss = alignment_loss(prompts["image"], prompts["text"], options.alignment_normalised)
            losses["alignment"] = options.alignment_weight * loss
        if options.task_weight and self._earlier_prompts:
            image_loss = self._task_loss("image", prompts["image"])
            text_loss = self._task_loss("text", prompts["text"])
            losses["task"] = options.task_weight * (image_loss + text_loss) / 2
        return losses

    def _task_loss(self, modality: Modality, prompt: Tensor) -> Tensor:
        options = self.options
        prompts = torch.cat([self._earlier_prompts[modality], prompt.view(1, -1)])
        return task_loss(
            prompts, self._related, options.task_temperature, options.task_squash_twice
        )

    def _prompts_of(self, task: str) -> dict[Modality, Tensor]:
        expert = self.experts[task]
        assert expert is not None
        return expert.prompts()
