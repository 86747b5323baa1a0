"""UNC's original RefCOCO files: a pickle of references and the instances that they point to."""

import io
import pickle
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec import Struct

from benchmark.data.annotations import (
    Annotations,
    Layout,
    PhotoEntry,
    Record,
    read_bytes,
    read_json,
)
from benchmark.data.readers.instances import Instances, SuperCategories
from benchmark.data.readers.search import Search
from benchmark.errors import BenchmarkError


class _Sentence(Struct, gc=False):
    sent: str


class _Reference(Struct, gc=False):
    ann_id: int
    split: str
    sentences: list[_Sentence]


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which could run code")


def find(search: Search, name: str) -> Layout | None:
    references = search.file(f"{name}/refs(unc).p", f"{name}/refs(umd).p")
    instances = search.file(f"{name}/instances.json")
    if not (references and instances):
        return None
    return Layout("UNC", [references, instances], lambda: read(references, instances))


def _references(path: Path) -> list[_Reference]:
    pickled = io.BytesIO(read_bytes(path))
    try:
        return msgspec.convert(_PlainUnpickler(pickled, encoding="utf-8").load(), list[_Reference])
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise BenchmarkError(f"{path} is not a plain list of references: {error}.") from error


def read(references: Path, instances: Path) -> Annotations:
    content = read_json(instances, Instances)
    tasks = SuperCategories(content.categories, instances)
    targets = {target.id: target for target in content.annotations}
    photos = {str(i.id): PhotoEntry(i.file_name, (i.width, i.height)) for i in content.images}
    records = []
    for reference in _references(references):
        target = targets.get(reference.ann_id)
        if target is None:
            raise BenchmarkError(f"{instances} lacks annotation {reference.ann_id}.")
        task = tasks[target.category_id]
        photo = str(target.image_id)
        records += [
            Record(reference.split, task, photo, sentence.sent, target.bbox)
            for sentence in reference.sentences
        ]
    return Annotations(records, photos)
