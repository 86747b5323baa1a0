"""A run's examples, by split and task, with everything that is wrong with them."""

from collections import Counter
from dataclasses import dataclass, field

from benchmark.data.examples import TRAIN, Picture, Splits
from benchmark.data.manifest import Manifest
from benchmark.errors import BenchmarkError, first_few
from benchmark.utils.storage import digest

GENERATED = "generated"


@dataclass
class Dataset:
    tasks: list[str]  # of this run, in order
    all_tasks: list[str]  # that the data holds
    splits: Splits
    layout: str
    sizes: dict[tuple[str, str], tuple[int, int]]  # (split, task) -> images, queries; faulty too
    annotated: Counter[str] = field(default_factory=Counter)  # expressions or images, before caps
    left_out: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    manifest: Manifest | None = None  # what the photos were found to match

    @property
    def generated(self) -> bool:
        return self.layout == GENERATED

    @property
    def test_splits(self) -> list[str]:
        return [split for split in self.splits if split != TRAIN]

    def digests(self) -> dict[str, str]:
        """Of each split's photos and annotations, whatever their format, names and task order."""
        return {
            split: digest(
                {
                    task: digest([(self._content(e.picture), e.text, e.box) for e in examples])
                    for task, examples in tasks.items()
                }
            )
            for split, tasks in self.splits.items()
        }

    def _content(self, picture: Picture) -> str | bytes:
        """Copies of a built-in benchmark differ in their JPEG bytes, yet are the same data."""
        return self.manifest[picture.id].fingerprint if self.manifest else picture.digest

    def require_sound(self, for_training: bool) -> None:
        if self.faults:
            listed = first_few(self.faults, separator="\n  ")
            raise BenchmarkError(
                f"The data has faults (`data inspect` lists them all):\n  {listed}"
            )
        untrained = [task for task in self.tasks if task not in self.splits.get(TRAIN, {})]
        if for_training and untrained:
            raise BenchmarkError(f"The data has no training example for: {first_few(untrained)}.")
