"""Control: one low-rank prompt, trained through all tasks in turn."""

from dataclasses import dataclass

from benchmark.method import OVERWRITING, Expert, Method
from benchmark.settings import Small
from methods.lpi_m import LowRankPrompts, Start


class Sequential(Method):
    per_task = False
    ignores = (*OVERWRITING, "dataset.related")

    @dataclass(frozen=True)
    class Options(Method.Options):
        rank: Small = 4
        start: Start = "random"

    def new_expert(self) -> Expert:
        return LowRankPrompts(self.setup, self.options.rank, self.options.start)
