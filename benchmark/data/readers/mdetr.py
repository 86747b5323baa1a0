"""MDETR's RefCOCO files: shaped like COCO's, but each "image" is one expression."""

from pathlib import Path

from msgspec import Struct

from benchmark.data.annotations import Annotations, Layout, PhotoEntry, Record, read_json
from benchmark.data.examples import SPLITS, TRAIN, Box, Spans
from benchmark.data.readers.instances import Category, Image, SuperCategories
from benchmark.data.readers.photo_ids import PhotoKeys
from benchmark.data.readers.search import Search
from benchmark.errors import BenchmarkError


class _Expression(Image, gc=False):
    original_id: int
    caption: str


class _Target(Struct, gc=False):
    image_id: int
    category_id: int
    bbox: Box
    tokens_positive: Spans | None = None


class _File(Struct):
    images: list[_Expression]
    annotations: list[_Target]
    categories: list[Category]


def find(search: Search, name: str) -> Layout | None:
    paths = search.files({split: [f"finetune_{name}_{split}.json"] for split in SPLITS})
    if not paths.keys() - {TRAIN}:
        return None
    return Layout("MDETR", list(paths.values()), lambda: _read(paths, search.root))


def _read(paths: dict[str, Path], root: Path) -> Annotations:
    photo_keys = PhotoKeys(root)
    result = Annotations([], photo_keys.photos)
    for split, path in paths.items():
        content = read_json(path, _File)
        tasks = SuperCategories(content.categories, path)
        targets = {target.image_id: target for target in content.annotations}
        if sorted(t.image_id for t in content.annotations) != sorted(e.id for e in content.images):
            raise BenchmarkError(f"{path} must have exactly one annotation for each expression.")
        entries = (
            (entry.original_id, PhotoEntry(entry.file_name, (entry.width, entry.height)))
            for entry in content.images
        )
        keys = photo_keys.add_split(split, path, entries)
        for entry in content.images:
            target = targets[entry.id]
            photo = keys[entry.original_id]
            task = tasks[target.category_id]
            spans = target.tokens_positive
            result.records.append(Record(split, task, photo, entry.caption, target.bbox, spans))
    return result
