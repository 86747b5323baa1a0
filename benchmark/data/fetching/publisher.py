"""What `data fetch` needs of a set that a small benchmark is drawn from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import ClassVar, NamedTuple
from urllib.parse import quote

from PIL import Image

from benchmark.data.examples import Box
from benchmark.data.fetching import drawing
from benchmark.data.fetching.downloads import Archive, Downloads
from benchmark.data.photos import open_image


class Description(NamedTuple):
    """Texts about a whole image, or about the object in `box`."""

    texts: list[str]
    box: Box | None = None  # on the benchmark's image


def is_not_empty(path: Path) -> bool:
    return path.stat().st_size > 0


class Publisher(ABC):
    """An image's *name* is its path in a manifest, less the first folder and the suffix."""

    terms: ClassVar[str]
    suffix: ClassVar[str] = ".jpg"  # of the original images
    images: ClassVar[Archive | str]  # their archive, or the address of their folder

    def __init__(self, downloads: Downloads, folder: Path) -> None:
        self.downloads = downloads
        self.folder = folder  # holds the originals until the benchmark's files are written

    @abstractmethod
    def candidates(self, names: Sequence[str]) -> dict[str, list[Description]]:
        """Each image's descriptions. The manifest's digests pick the benchmark's among them."""

    def originals(self, names: Sequence[str]) -> dict[str, Path]:
        """Fetch these images' files."""
        paths = {name: self.folder / (PurePosixPath(name).name + self.suffix) for name in names}
        missing = {name: path for name, path in paths.items() if not path.exists()}
        if isinstance(self.images, str):
            targets = {f"{self.images}/{quote(n)}{self.suffix}": p for n, p in missing.items()}
            self.downloads.files("Fetching images", targets, is_not_empty)
        elif missing:
            self.downloads.unpack({self.images: {path.name: path for path in missing.values()}})
        return paths

    def draw(self, original: Path) -> Image.Image:
        """The benchmark's image, at its final size."""
        return drawing.reduced(open_image(str(original)))
