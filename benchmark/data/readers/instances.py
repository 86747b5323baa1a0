"""COCO's instances files, which give each box a super-category and each photo a task."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from benchmark.data.annotations import read_json
from benchmark.data.examples import Box
from benchmark.data.readers.search import Search
from benchmark.errors import BenchmarkError

ONE_TASK = "all"


class Category(Struct):
    id: int
    supercategory: str


class Image(Struct, gc=False):
    id: int
    file_name: str
    width: int
    height: int


class Instance(Struct, gc=False):
    id: int
    image_id: int
    category_id: int
    bbox: Box
    iscrowd: int | bool = 0


class Instances(Struct):
    images: list[Image]
    annotations: list[Instance]
    categories: list[Category]


class SuperCategories(dict[int, str]):
    """By the id of a category, which the file must define and give a super-category."""

    def __init__(self, categories: list[Category], path: Path) -> None:
        super().__init__((c.id, c.supercategory) for c in categories if c.supercategory.strip())
        self.defined = {category.id for category in categories}
        self.path = path

    def __missing__(self, key: int) -> str:
        if key in self.defined:
            raise BenchmarkError(
                f"{self.path}: category {key} has an empty `supercategory`, which names its task."
            )
        raise BenchmarkError(f"{self.path}: category {key} is used but never defined.")


def find_both_splits(search: Search) -> list[Path]:
    """Either year's will do, since both years hold the same photos under the same ids."""
    years = [
        search.files({split: [f"instances_{split}{year}.json"] for split in ("train", "val")})
        for year in (2014, 2017)
    ]
    return list(max(years, key=len).values())


class PhotoTasks:
    """A photo's task is the super-category of its largest box that is no crowd."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.paths = list(paths)
        self._tasks: dict[int, str | None] = {}
        for path in self.paths:
            content = read_json(path, Instances)
            names = SuperCategories(content.categories, path)
            objects = [box for box in content.annotations if not box.iscrowd]
            objects.sort(key=lambda box: (box.bbox[2] * box.bbox[3], -box.id))
            self._tasks |= dict.fromkeys(image.id for image in content.images)
            self._tasks |= {box.image_id: names[box.category_id] for box in objects}

    def __call__(self, photo: int) -> str | None:
        if not self.paths:
            return ONE_TASK
        if photo not in self._tasks:
            raise BenchmarkError(
                f"Photo {photo} is in none of {', '.join(map(str, self.paths))}. "
                "Tasks need the instances files of both official splits."
            )
        return self._tasks[photo]
