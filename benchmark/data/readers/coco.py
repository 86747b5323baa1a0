"""Official COCO, 2014 or 2017: captions and instances of train and val."""

from pathlib import Path

from msgspec import Struct

from benchmark.data.annotations import Annotations, Layout, PhotoEntry, Record, read_json
from benchmark.data.readers.instances import Image, PhotoTasks
from benchmark.data.readers.search import Search


class _Caption(Struct, gc=False):
    image_id: int
    caption: str


class _Captions(Struct):
    images: list[Image]
    annotations: list[_Caption]


def find(search: Search, year: int) -> Layout | None:
    captions, instances = (
        search.files({split: [f"{kind}_{split}{year}.json"] for split in ("train", "val")})
        for kind in ("captions", "instances")
    )
    if "val" not in captions or not captions.keys() <= instances.keys():
        return None
    files = [*captions.values(), *instances.values()]
    return Layout(
        f"COCO {year}", files, lambda: _read(captions, PhotoTasks(instances.values()), year)
    )


def _read(captions: dict[str, Path], task_of: PhotoTasks, year: int) -> Annotations:
    result = Annotations([], {})
    for split, path in captions.items():
        content = read_json(path, _Captions)
        for image in content.images:
            name = f"{split}{year}/{image.file_name}"
            result.photos[str(image.id)] = PhotoEntry(name, (image.width, image.height))
        result.records += [
            Record(split, task_of(entry.image_id), str(entry.image_id), entry.caption)
            for entry in content.annotations
        ]
    return result
