"""Slips in the task names of a user's table, which would drop queries or split a task in two."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches

from benchmark.data.annotations import Record
from benchmark.data.examples import TRAIN, task_key

_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_SIMILAR = 0.8


def task_name_faults(records: Iterable[Record], listed: Sequence[str] | None) -> Iterator[str]:
    """`listed` is the suite's `dataset.task_names`. A name that it lists is meant."""
    splits_of = defaultdict(set)
    for record in records:
        splits_of[str(record.task)].add(record.split)
    trained = {task for task, splits in splits_of.items() if TRAIN in splits}
    meant = set(map(task_key, listed or ()))
    by_numbers = defaultdict(list)  # "task 1" is no slip for "task 2".
    for task in splits_of:
        by_numbers[_numbers(task)].append(task)

    for task, splits in splits_of.items():
        if task_key(task) in meant:
            continue
        others = [other for other in by_numbers[_numbers(task)] if other != task]
        if listed:  # Rows that resemble no listed task are left out on purpose.
            others = [other for other in others if task_key(other) in meant]
        is_untrained = bool(trained) and task not in trained
        is_untested = splits == {TRAIN}
        likely = [other for other in others if _stem(other) == _stem(task)]
        if not likely and (is_untrained or is_untested):
            likely = get_close_matches(task, others, 1, _SIMILAR)
        if is_untrained and (likely or not listed):
            likely = likely or get_close_matches(task, trained, 1, 0)
            yield (
                f"The task {task!r} has test rows and no training rows. "
                f"Did you mean {likely[0]!r}? "
                "To leave it out, list the other tasks in dataset.task_names, or delete its rows."
            )
        elif likely:
            yield (
                f"Are {task!r} and {likely[0]!r} one task? Give them one name, "
                "or list both in dataset.task_names."
            )


def _numbers(name: str) -> tuple[float, ...]:
    return tuple(map(float, _NUMBER.findall(name)))


def _stem(name: str) -> str:
    """Without numbers, spaces, joining marks and a plural s."""
    return re.sub(r"[\s_.-]", "", _NUMBER.sub("", task_key(name))).removesuffix("s")
