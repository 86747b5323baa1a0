"""Control: a LoRA that trains on the first task and stops.

What it gains on later tasks is general adaptation, which needs no continual learning.
"""

from benchmark.method import Expert
from methods.lora import Lora


class FirstTask(Lora):
    label = "First task only"
    per_task = False
    ignores = Lora.ignores  # A subclass does not inherit these.

    def begin_task(self, task: str) -> Expert | None:
        expert = super().begin_task(task)
        assert expert is not None
        return expert.requires_grad_(len(self.experts) == 1)
