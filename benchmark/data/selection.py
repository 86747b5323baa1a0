"""Which tasks a run has, in which order, and which records it takes from each."""

import hashlib
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from msgspec.structs import replace

from benchmark.data.annotations import Record
from benchmark.data.examples import SPLITS, SUPER_CATEGORIES, TRAIN, task_key
from benchmark.errors import BenchmarkError, unknown_name
from benchmark.settings import Settings

_MOST_WORDS = 30
_PUNCTUATION = re.compile(r"[^\w\s]")
# Hyphens and slashes become spaces, and the other marks are deleted.
_AUTHORS_CLEANING = str.maketrans("-/", "  ", ",.'!?\"()*#:;~")


class Selection(NamedTuple):
    tasks: list[str]  # of this run, in order
    all_tasks: list[str]  # that the data holds
    records: dict[str, dict[str, list[Record]]]  # split -> task -> records
    left_out: Counter[str]


def order_tasks(present: Iterable[str], settings: Settings) -> list[str]:
    """The suite's order; else the paper's for COCO's super-categories, and by name for others."""
    by_key = {task_key(name): name for name in present}
    listed = settings.dataset.task_names
    if listed:
        if len(set(map(task_key, listed))) < len(listed):
            raise BenchmarkError("dataset.task_names lists a task twice.")
        tasks = [find_task(name, by_key) for name in listed]
    elif by_key.keys() <= set(SUPER_CATEGORIES):
        tasks = [by_key[name] for name in SUPER_CATEGORIES if name in by_key]
    else:
        tasks = sorted(by_key.values(), key=_numbers_by_value)
    if settings.order is not None:
        random.Random(settings.order).shuffle(tasks)
    return tasks[: settings.tasks]


def find_task(name: str, by_key: dict[str, str]) -> str:
    if task_key(name) not in by_key:
        raise unknown_name("task", name, by_key.values())
    return by_key[task_key(name)]


def _numbers_by_value(name: str) -> str:
    """A sort key under which "task 2" comes before "task 10"."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), task_key(name))


def select(records: Sequence[Record], settings: Settings, for_training: bool) -> Selection:
    if settings.dataset.holdout:
        records = _held_out(records, settings.dataset.holdout, settings.dataset.seed)
    groups: dict[tuple[str, str | None], list[Record]] = defaultdict(list)
    for record in records:
        groups[record.split, record.task].append(record)
    trained = {task for split, task in groups if split == TRAIN and task}
    # Without any training data, the test tasks still serve a method that learns nothing.
    present = trained or {task for _, task in groups if task}
    tasks = order_tasks(present, settings)

    left_out: Counter[str] = Counter()
    for (split, task), group in groups.items():
        if task is None:
            left_out[f"{split} images without an object"] += len({record.photo for record in group})
        elif task not in present:
            left_out[f"{split} queries of {task}, which has no training data"] += len(group)
    chosen = {
        split: {t: _capped(groups[split, t], settings) for t in tasks if (split, t) in groups}
        for split in SPLITS
        if for_training or split != TRAIN
    }
    non_empty = {split: by_task for split, by_task in chosen.items() if by_task}
    return Selection(tasks, sorted(present), non_empty, left_out)


def _lot(seed: int, *content: object) -> bytes:
    """A random sort key that depends only on the seed and the content."""
    return hashlib.sha256(repr((seed, *content)).encode()).digest()


def _held_out(records: Sequence[Record], share: float, seed: int) -> list[Record]:
    """The training records alone, with those of a share of their photos as the split `val`."""
    training = [record for record in records if record.split == TRAIN]
    photos = sorted({record.photo for record in training}, key=partial(_lot, seed, "holdout"))
    held = set(photos[: round(share * len(photos))])
    return [replace(r, split="val") if r.photo in held else r for r in training]


def _capped(records: list[Record], settings: Settings) -> list[Record]:
    """A seeded sample of expressions, or of images with all their captions.

    Each draws its lot from its own content, so a larger cap keeps all that a smaller one had.
    """
    dataset = settings.dataset
    cap = dataset.train_cap if records[0].split == TRAIN else dataset.test_cap
    if cap is None:
        return records
    lot = partial(_lot, dataset.seed)
    if settings.track == "retrieval":
        photos = set(sorted({record.photo for record in records}, key=lot)[:cap])
        return [record for record in records if record.photo in photos]
    lots = [lot(record.photo, record.words.split(), record.box) for record in records]
    drawn = sorted(range(len(records)), key=lambda row: lots[row])[:cap]
    return [records[row] for row in sorted(drawn)]


def clean_caption(words: str, rule: bool | Literal["authors"]) -> str:
    """Apply the setting `dataset.clean_captions`."""
    if rule == "authors":
        kept = words.lower().translate(_AUTHORS_CLEANING).split()[:_MOST_WORDS]
        return " ".join(kept) + "."
    if rule:
        return " ".join(_PUNCTUATION.sub(" ", words.lower()).split()[:_MOST_WORDS])
    return words
