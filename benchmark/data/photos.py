"""Photos on disk: checked once, and remembered by their size and time of change."""

import warnings
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec
from PIL import Image

from benchmark.data import decoding
from benchmark.data.decoding import UnusableImageError
from benchmark.errors import BenchmarkError
from benchmark.utils import progress
from benchmark.utils.prefetch import chunks
from benchmark.utils.process import usable_cpus
from benchmark.utils.storage import Cache, digest, file_digest, source_digest, stamp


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
        return decoding.decode(path, least_side, turned)
    except UnusableImageError as error:
        raise BenchmarkError(f"Cannot read {path}: {error}") from error


class Checked(msgspec.Struct, array_like=True, gc=False):
    """What was found out about a file that decodes."""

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


def check_photos(
    paths: Collection[str], root: Path, cache: Cache
) -> dict[str, Checked | UnusableImageError]:
    """Each file's facts, or why it cannot be used."""
    checks = source_digest([Path(__file__), Path(decoding.__file__)])
    name = f"photos/{digest(str(root), checks)}"
    known = cache.read(name, dict[str, Checked]) or {}
    results: dict[str, Checked | UnusableImageError] = {}
    for path in paths:
        try:
            if path in known and known[path].stamp == stamp(path):
                results[path] = known[path]
        except OSError:
            continue
    new = [path for path in paths if path not in results]
    if new:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            ThreadPoolExecutor(min(16, 2 * usable_cpus())) as pool,
            progress.bar("Checking photos", len(new)) as advance,
        ):
            for part in chunks(new, 256):
                results |= zip(part, pool.map(_check, part), strict=True)
                advance(len(part))
        cache.write(name, known | {p: r for p, r in results.items() if isinstance(r, Checked)})
    return results


def users_photos(paths: Mapping[str, str], root: Path, cache: Cache) -> dict[str, Photo]:
    """The photos at these paths, by the same names. One that cannot be used is an error."""
    checked = check_photos(set(paths.values()), root, cache)
    photos = {}
    for name, path in paths.items():
        facts = checked[path]
        if isinstance(facts, Exception):
            raise BenchmarkError(f"Cannot read {path}: {facts}.")
        photos[name] = facts.photo(name, path, None, published=False)
    return photos


def is_readable(path: Path) -> bool:
    return isinstance(_check(str(path)), Checked)


def _check(path: str) -> Checked | UnusableImageError:
    try:
        before = stamp(path)
        content = file_digest(Path(path))[:32]
        return Checked(before, content, *decoding.examine(path))
    except FileNotFoundError:
        return UnusableImageError("there is no such file")
    except (OSError, ValueError) as error:
        return UnusableImageError(str(error))
    except UnusableImageError as error:
        return type(error)(str(error))  # Its traceback would keep the decoded pixels alive.
