"""Karpathy's split of COCO, `dataset_coco.json`. Its validation part is not used."""

from pathlib import Path

from msgspec import Struct

from benchmark.data.annotations import Annotations, Layout, PhotoEntry, Record, read_json
from benchmark.data.examples import TRAIN
from benchmark.data.readers.instances import PhotoTasks, find_both_splits
from benchmark.data.readers.search import Search


class _Sentence(Struct, gc=False):
    raw: str


class _Image(Struct, gc=False):
    filepath: str
    filename: str
    cocoid: int
    split: str
    sentences: list[_Sentence]


class _Dataset(Struct):
    images: list[_Image]


def find(search: Search, one_task: bool = False) -> Layout | None:
    path = search.file("dataset_coco.json")
    instances = [] if one_task else find_both_splits(search)
    if not path or not (one_task or instances):
        return None
    return Layout("Karpathy", [path, *instances], lambda: _read(path, PhotoTasks(instances)))


def _read(path: Path, task_of: PhotoTasks) -> Annotations:
    images = read_json(path, _Dataset).images
    evaluated = "test" if any(image.split == "test" for image in images) else "val"
    splits = {"train": TRAIN, "restval": TRAIN, evaluated: evaluated}
    result = Annotations([], {})
    for image in images:
        split = splits.get(image.split)
        if split:
            photo = str(image.cocoid)
            task = task_of(image.cocoid)
            result.photos[photo] = PhotoEntry(f"{image.filepath}/{image.filename}")
            result.records += [Record(split, task, photo, line.raw) for line in image.sentences]
    return result
