"""Low-rank updates that pile up: each task adds a pair of factors to the earlier ones."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmark.method import Expert, Method, Site


class Pairs(nn.Module):
    """One site's factors: the task's own, and those of all earlier tasks side by side."""

    earlier_down: Tensor  # (earlier tasks · rank, input width)
    earlier_up: Tensor  # (output width, earlier tasks · rank)

    def __init__(self, site: Site, rank: int, previous: Pairs | None) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.zeros(rank, site.input_width))
        self.up = nn.Parameter(torch.zeros(site.output_width, rank))
        down, up = previous.all_factors() if previous else (self.down[:0], self.up[:, :0])
        self.register_buffer("earlier_down", down.detach().clone())
        self.register_buffer("earlier_up", up.detach().clone())

    def all_factors(self) -> tuple[Tensor, Tensor]:
        return torch.cat([self.earlier_down, self.down]), torch.cat([self.earlier_up, self.up], 1)

    def forward(self, inputs: Tensor) -> Tensor:
        down, up = self.all_factors()
        return F.linear(F.linear(inputs, down), up)


class StackedUpdates(Expert):
    """output += Σ over tasks of up · down · input. Both of the new factors start at zero."""

    thread_safe = True

    def __init__(self, sites: list[Site], rank: int, previous: Expert | None) -> None:
        super().__init__()
        earlier = previous.pairs if isinstance(previous, StackedUpdates) else {}
        self.adapted = [site.name for site in sites]
        self.pairs: dict[str, Pairs] = {}
        for site in sites:
            self.pairs[site.name] = Pairs(site, rank, earlier.get(site.name))
            self.add_module(site.name, self.pairs[site.name])

    def adapt(self, projection: str, inputs: Tensor) -> Tensor:
        update: Tensor = self.pairs[projection](inputs)
        return update


class Stacking(Method):
    """Each task gets a new expert that includes the earlier ones, so nothing is routed."""

    per_task = False

    def begin_task(self, task: str) -> Expert | None:
        self.experts[task] = self.new_expert()
        return self.experts[task]

    def latest(self) -> Expert | None:
        return next(reversed(self.experts.values()), None)
