"""L2P: one pool of first-layer prompts for all tasks, from which each query picks by key.

Shapes: B batch, P prompts in the pool, S picks, N slots, C width, E feature width.
"""

from collections.abc import Collection
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.errors import BenchmarkError
from benchmark.method import OVERWRITING, Expert, Method, Setup, Unprompted
from benchmark.settings import Modality, Small, Weight


class PromptPool(Expert):
    """A query's slots are its S nearest prompts (N / S, C), the nearest first."""

    reads_features = True
    thread_safe = True

    def __init__(self, setup: Setup, size: int, picks: int, towers: Collection[Modality]) -> None:
        super().__init__()
        self.picks = picks
        self.towers = towers
        length = setup.slots // picks
        self.pool = nn.ParameterDict(
            {m: 0.02 * torch.randn(size, length, setup.widths[m]) for m in towers}
        )
        routed = {m: width for m, width in setup.feature_widths.items() if m in towers}
        self.key = nn.ParameterDict(
            {m: torch.empty(size, width).uniform_(-1, 1) for m, width in routed.items()}
        )

    def nearest(self, modality: Modality, features: Tensor) -> tuple[Tensor, Tensor]:
        """The cosines and the numbers (B, S) of the nearest keys."""
        cosines = features @ F.normalize(self.key[modality], dim=1).T
        return cosines.topk(self.picks)

    def prompts(self) -> dict[Modality, Tensor]:
        """Only a stand-in for when there is no query. A run calls `prompts_for`."""
        return self._join(torch.arange(self.picks))

    def prompts_for(self, modality: Modality, features: Tensor) -> dict[Modality, Tensor]:
        if modality not in self.towers:
            return {}
        _, chosen = self.nearest(modality, features)
        return self._join(chosen)

    def _join(self, chosen: Tensor) -> dict[Modality, Tensor]:
        """The chosen prompts (..., S) end to end, as one layer's prompt (1, ..., N, C)."""
        prompts = {}
        for modality in self.towers:
            pool = self.pool[modality]
            # Plain indexing would add up its gradient in an order that varies between runs.
            picked = pool.index_select(0, chosen.flatten().to(pool.device))
            prompts[modality] = picked.view(1, *chosen.shape[:-1], -1, pool.shape[-1])
        return prompts


class L2p(Method):
    label = "L2P"
    per_task = False
    ignores = (*OVERWRITING, "prompts.depth", "prompts.deep", "dataset.related")

    @dataclass(frozen=True)
    class Options(Method.Options):
        pool_size: Small = 10  # P
        picks: Small = 4  # S
        key_weight: Weight = 0.1  # of the loss that pulls the picked keys towards the query
        prompt_text: bool = True  # If false, only the image tower has a pool.

    options: Options

    def new_expert(self) -> Expert:
        if self.setup.slots % self.options.picks or self.options.picks > self.options.pool_size:
            raise BenchmarkError(
                "--options.picks must divide --prompts.slots, and be at most --options.pool_size."
            )
        towers: list[Modality] = ["image", "text"] if self.options.prompt_text else ["image"]
        return PromptPool(self.setup, self.options.pool_size, self.options.picks, towers)

    def extra_losses(self, task: str, features: Unprompted) -> dict[str, Tensor]:
        if not self.options.key_weight:  # The keys then keep their initial values.
            return {}
        pool = self.experts[task]
        assert isinstance(pool, PromptPool)
        cosines = torch.stack(
            [pool.nearest(m, rows)[0] for m, rows in features.items() if m in pool.towers]
        )
        distance = (1 - cosines).sum(-1).mean()
        return {"key": self.options.key_weight * distance}
