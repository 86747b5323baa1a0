"""Which examples each stage trains on: its task's, all tasks' at once, or some replayed too."""

import random
from collections.abc import Sequence

from benchmark.data.dataset import Dataset
from benchmark.data.examples import TRAIN, Example
from benchmark.settings import Settings
from benchmark.utils.storage import derived_seed

Item = list[Example]  # a photo with all its captions, or one expression


class Schedule:
    """The replay buffer follows from the seed and the data, so a run need not store it."""

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        self.dataset = dataset
        self.settings = settings

    def own_examples(self, stage: int) -> list[Example]:
        """Those that are new at this stage. Only they shape the routing keys."""
        tasks = self.dataset.tasks[stage : stage + 1]
        if self.settings.train.all_tasks:
            tasks = [] if stage else self.dataset.tasks
        return [example for task in tasks for example in self.dataset.splits[TRAIN][task]]

    def examples(self, stage: int) -> list[Example]:
        """An epoch shuffles them together, so no share of a batch is reserved."""
        return self.own_examples(stage) + self.buffer_after(stage - 1)

    def buffer_after(self, stage: int) -> list[Example]:
        train = self.settings.train
        if train.replay is None or train.all_tasks or stage < 0:
            return []
        by_task = [_items(self.own_examples(s)) for s in range(len(self.dataset.tasks))]
        capacity = max(1, round(train.replay * sum(map(len, by_task))))
        rng = random.Random(derived_seed(self.settings.seed, "replay"))
        keep = equal_shares if train.replay_equal else reservoir
        return [example for item in keep(by_task[: stage + 1], capacity, rng) for example in item]


def _items(examples: Sequence[Example]) -> list[Item]:
    items: dict[object, Item] = {}
    for row, example in enumerate(examples):
        key = row if example.box else example.picture.digest
        items.setdefault(key, []).append(example)
    return list(items.values())


def reservoir(by_task: Sequence[Sequence[Item]], capacity: int, rng: random.Random) -> list[Item]:
    """Every item so far is equally likely to be kept, so large tasks get more room."""
    kept: list[Item] = []
    stream = (item for items in by_task for item in items)
    for offered_before, item in enumerate(stream):
        if offered_before < capacity:
            kept.append(item)
            continue
        slot = rng.randint(0, offered_before)
        if slot < capacity:
            kept[slot] = item
    return kept


def equal_shares(
    by_task: Sequence[Sequence[Item]], capacity: int, rng: random.Random
) -> list[Item]:
    """The tasks take turns. As tasks are added, each keeps a part of what it had."""
    shuffled = [rng.sample(items, len(items)) for items in by_task]
    turns = (items[turn] for turn in range(capacity) for items in shuffled if turn < len(items))
    return list(turns)[:capacity]
