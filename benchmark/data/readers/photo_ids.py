"""COCO's photo ids hold across its splits, but labelling tools number each split afresh."""

import filecmp
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from benchmark.data.annotations import PhotoEntry
from benchmark.data.photo_folders import PhotoFolders
from benchmark.errors import BenchmarkError


class PhotoKeys:
    """Gives a photo its id as its key, or `SPLIT/ID` if another split has another photo there."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.photos: dict[str, PhotoEntry] = {}

    def add_split(
        self, split: str, path: Path, entries: Iterable[tuple[int, PhotoEntry]]
    ) -> dict[int, str]:
        """The key of each id that this split's file lists."""
        keys: dict[int, str] = {}
        for number, entry in entries:
            if number not in keys:
                taken = self.photos.setdefault(str(number), entry)
                keys[number] = str(number) if self._same(taken, entry) else f"{split}/{number}"
                self.photos.setdefault(keys[number], entry)
            elif not self._same(self.photos[keys[number]], entry):
                raise BenchmarkError(f"{path} gives the id {number} to two photos.")
        return keys

    def _same(self, first: PhotoEntry, second: PhotoEntry) -> bool:
        if first.name == second.name:
            return True
        paths = [Path(self._folders.path(entry.name)) for entry in (first, second)]
        if all(path.is_file() for path in paths):
            return filecmp.cmp(paths[0], paths[1], shallow=False)
        return paths[0].name == paths[1].name

    @cached_property
    def _folders(self) -> PhotoFolders:
        return PhotoFolders(self.root)
