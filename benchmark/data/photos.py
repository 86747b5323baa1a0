"""Photos on disk: checked once, remembered by size and modification time, and decoded."""

import hashlib
import io
import os
import warnings
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from benchmark import progress
from benchmark.errors import BenchmarkError
from benchmark.prefetch import chunks
from benchmark.storage import Cache, digest, stamp

MOST_PIXELS = 80_000_000

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")  # Pillow's EPS reader starts a program.
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


class Photo(NamedTuple):
    id: str
    size: tuple[int, int]
    digest: str
    path: str
    turned: bool  # whether its EXIF orientation is applied

    def open(self, least_side: int | None = None) -> Image.Image:
        return open_image(self.path, least_side, self.turned)


def open_image(path: str, least_side: int | None = None, turned: bool = False) -> Image.Image:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if least_side:
                image.draft("RGB", (least_side, least_side))
            return on_white(ImageOps.exif_transpose(image) if turned else image)
    except _UNREADABLE as error:
        raise BenchmarkError(f"Cannot read {path}: {error}") from error


def on_white(image: Image.Image) -> Image.Image:
    """As 8-bit RGB, with white behind what is transparent."""
    if image.mode.startswith("I;16"):  # A plain conversion clips these to white.
        image = image.convert("I").point(lambda value: value / 257)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


class Checked(msgspec.Struct, array_like=True, gc=False):
    stamp: tuple[int, int]
    digest: str
    stored_size: tuple[int, int]
    orientation: int

    def photo(
        self, key: str, path: str, annotated: tuple[int, int] | None, published: bool
    ) -> Photo:
        """Published boxes lie on the pixels as stored, unless the annotated size says otherwise.

        Users draw theirs on what a viewer shows, which is the photo turned upright.
        """
        width, height = self.stored_size
        upright = (height, width) if self.orientation > 4 else self.stored_size
        as_stored = published and (annotated == self.stored_size or annotated != upright)
        if self.orientation == 1 or as_stored:
            return Photo(key, self.stored_size, self.digest, path, False)
        return Photo(key, upright, f"{self.digest}-turned", path, True)


def check_photos(paths: Collection[str], root: Path, cache: Cache) -> dict[str, Checked | str]:
    """Each file's facts, or why it cannot be used."""
    name = f"photos/{digest(str(root))}"
    known = cache.read(name, dict[str, Checked]) or {}
    results: dict[str, Checked | str] = {}
    for path in paths:
        try:
            if path in known and known[path].stamp == stamp(path):
                results[path] = known[path]
        except OSError:
            continue
    if new := [path for path in paths if path not in results]:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            ThreadPoolExecutor(min(16, 2 * (os.cpu_count() or 1))) as pool,
            progress.bar("Checking photos", len(new)) as advance,
        ):
            for part in chunks(new, 256):
                results |= zip(part, pool.map(_check, part), strict=True)
                advance(len(part))
        cache.write(name, known | {p: r for p, r in results.items() if isinstance(r, Checked)})
    return results


def is_readable(path: Path) -> bool:
    return isinstance(_check(str(path)), Checked)


def _check(path: str) -> Checked | str:
    try:
        before, content = stamp(path), Path(path).read_bytes()
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            size = image.size
            if size[0] * size[1] > MOST_PIXELS:
                return f"it is over the limit of {MOST_PIXELS:,} pixels"
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            image.draft("RGB", (1, 1))  # A reduced decode still reads a JPEG to its end.
            image.load()
    except FileNotFoundError:
        return "there is no such file"
    except UnidentifiedImageError:
        return f"it is none of {', '.join(_FORMATS)}"
    except _UNREADABLE as error:
        return str(error)
    orientation = orientation if orientation in range(1, 9) else 1
    return Checked(before, hashlib.sha256(content).hexdigest()[:32], size, orientation)
