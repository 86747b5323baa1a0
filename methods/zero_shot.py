"""The frozen backbone, with nothing learned."""

from benchmark.method import Method


class ZeroShot(Method):
    label = "zero-shot"
    trains = False
    ignores = ("prompts", "seed", "dataset.related")

    def new_expert(self) -> None:
        return None
