"""The lists of ALBEF and BLIP, and the paper's own, which add each photo's category."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from benchmark.data.annotations import Annotations, Layout, PhotoEntry, Record, read_json
from benchmark.data.examples import TRAIN
from benchmark.data.photo_folders import coco_id
from benchmark.data.readers.instances import PhotoTasks, find_both_splits
from benchmark.data.readers.search import Search
from benchmark.errors import BenchmarkError

_CATEGORIES = (
    "person", "vehicle", "outdoor", "animal", "accessory", "sports",
    "kitchen", "food", "furniture", "electronic", "appliance", "indoor",
)  # fmt: skip


class _Entry(Struct, gc=False):
    image: str
    caption: str | list[str]


class _CategorisedEntry(_Entry, gc=False):
    category: Annotated[int, Meta(ge=1, le=len(_CATEGORIES))]


def find(search: Search, one_task: bool = False) -> Layout | None:
    splits = (TRAIN, "val", "test")
    paths = search.files({s: [f"coco_karpathy_{s}.json", f"coco_{s}.json"] for s in splits})
    if "test" in paths:
        paths.pop("val", None)
    instances = [] if one_task else find_both_splits(search)
    if not paths.keys() - {TRAIN} or not (one_task or instances):
        return None
    return Layout("ALBEF", [*paths.values(), *instances], lambda: _read(paths, instances))


def find_with_categories(search: Search) -> Layout | None:
    paths = search.files({split: [f"retrieval_{split}2014.json"] for split in (TRAIN, "val")})
    if "val" not in paths:
        return None
    return Layout("the paper's", list(paths.values()), lambda: _read(paths, None))


def _read(paths: dict[str, Path], instances: list[Path] | None) -> Annotations:
    result = Annotations([], {})
    task_of = PhotoTasks(instances or [])
    for split, path in paths.items():
        kind: Any = list[_CategorisedEntry] if instances is None else list[_Entry]
        for entry in read_json(path, kind):
            number = coco_id(entry.image)
            if number is None:
                raise BenchmarkError(f"{path}: {entry.image!r} is not the name of a COCO photo.")
            categorised = isinstance(entry, _CategorisedEntry)
            task = _CATEGORIES[entry.category - 1] if categorised else task_of(number)
            captions = [entry.caption] if isinstance(entry.caption, str) else entry.caption
            result.photos[str(number)] = PhotoEntry(entry.image)
            result.records += [Record(split, task, str(number), words) for words in captions]
    return result
