"""Official COCO, 2014 or 2017: captions and instances of train and val."""

from pathlib import Path

from msgspec import Struct

from benchmark.data.annotations import Annotations, Layout, PhotoEntry, Record, read_json
from benchmark.data.readers.instances import Image, PhotoTasks
from benchmark.data.readers.photo_ids import PhotoKeys
from benchmark.data.readers.search import Search
from benchmark.errors import BenchmarkError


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
    return Layout(f"COCO {year}", files, lambda: _read(captions, instances, year, search.root))


def _read(
    captions: dict[str, Path], instances: dict[str, Path], year: int, root: Path
) -> Annotations:
    photo_keys = PhotoKeys(root)
    records = []
    for split, path in captions.items():
        content = read_json(path, _Captions)
        task_of = PhotoTasks([instances[split]])
        entries = (
            (image.id, PhotoEntry(f"{split}{year}/{image.file_name}", (image.width, image.height)))
            for image in content.images
        )
        keys = photo_keys.add_split(split, path, entries)
        for entry in content.annotations:
            if entry.image_id not in keys:
                raise BenchmarkError(f"{path} annotates the unlisted photo {entry.image_id}.")
            task = task_of(entry.image_id)
            records.append(Record(split, task, keys[entry.image_id], entry.caption))
    return Annotations(records, photo_keys.photos)
