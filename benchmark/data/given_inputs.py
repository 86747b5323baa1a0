"""Images and texts that a user hands to a trained model, read as a data set's are."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from PIL import Image, ImageOps

from benchmark.data.checks import text_fault
from benchmark.data.decoding import on_white
from benchmark.data.examples import Picture, Text
from benchmark.data.photos import users_photos
from benchmark.data.selection import clean_caption
from benchmark.errors import BenchmarkError
from benchmark.utils.storage import Cache

OneImage = str | os.PathLike[str] | Image.Image  # A path may be a folder of images.
Images = OneImage | Iterable[OneImage]
Texts = str | Iterable[str]

_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"}


class _InMemory:
    """A `Picture` whose `id` is its place in the user's list."""

    def __init__(self, image: Image.Image, place: int) -> None:
        # A copy in RGB, so that the loader's threads never read one file at once.
        self._image = on_white(ImageOps.exif_transpose(image))
        self.id = str(place)
        self.size = self._image.size
        self.digest = f"{self.size} {hashlib.sha256(self._image.tobytes()).hexdigest()}"

    def open(self, least_side: int | None = None) -> Image.Image:
        return self._image


def _with_folders_listed(images: Images) -> Iterator[Path | Image.Image]:
    for given in [images] if isinstance(images, str | os.PathLike | Image.Image) else images:
        if isinstance(given, Image.Image):
            yield given
            continue
        if not isinstance(given, str | os.PathLike):
            raise BenchmarkError(f"An image is a path or a PIL image, not {type(given).__name__}.")
        path = Path(given).expanduser()
        yield from _images_in(path) if path.is_dir() else [path]


def _images_in(folder: Path) -> list[Path]:
    """With its subfolders, by name. Hidden files are other programs' thumbnails and metadata."""
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and path.is_file()
    ]
    if not found:
        raise BenchmarkError(f"There is no image in {folder}.")
    return found


def read_images(images: Images, cache: Cache) -> list[Picture]:
    listed = list(_with_folders_listed(images))
    paths = {str(given): str(given.absolute()) for given in listed if isinstance(given, Path)}
    photos = users_photos(paths, Path.cwd(), cache)
    return [
        _InMemory(given, place) if isinstance(given, Image.Image) else photos[str(given)]
        for place, given in enumerate(listed)
    ]


def listed_texts(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def read_texts(texts: Iterable[str], cleaning: bool | Literal["authors"]) -> list[Text]:
    """`cleaning` is the run's `dataset.clean_captions`."""
    read = []
    for number, words in enumerate(texts, 1):
        fault = text_fault(words) if isinstance(words, str) else f"the value {words!r}"
        if fault:
            raise BenchmarkError(f"Query {number} has {fault}.")
        read.append(Text(" ".join(clean_caption(words, cleaning).split())))
    return read
