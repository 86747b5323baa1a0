"""What a reader returns: annotations whose photos have not been looked at yet."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmark.data.examples import Box, Spans
from benchmark.errors import BenchmarkError
from benchmark.settings import BoxForm

# Whatever these admit is indexed in under 8 GB. COCO has 0.6 million captions, in files of 0.45 GB.
MOST_FILE_BYTES = 2**30
MOST_RECORDS = 3_000_000


class Record(msgspec.Struct, array_like=True, gc=False):
    split: str
    task: str | None  # None: the photo shows no object
    photo: str  # a key of `Annotations.photos`
    words: str
    box: Box | None = None
    spans: Spans | None = None


class PhotoEntry(msgspec.Struct, array_like=True, gc=False):
    name: str  # its path, relative to the data folder unless absolute
    size: tuple[int, int] | None = None  # as annotated


class Annotations(msgspec.Struct):
    records: list[Record]
    photos: dict[str, PhotoEntry]
    box_form: BoxForm | None = "xywh"  # None: a table's `box` column, which does not say


class Layout(NamedTuple):
    """The files of one format that were found, and how to read them."""

    name: str
    files: list[Path]
    read: Callable[[], Annotations]
    published: bool = True  # A published set is taken as it is; users can mend their own.
    manifest: Path | None = None  # what a built-in benchmark's table and images must match


def require_size(path: Path, most_bytes: int) -> None:
    if path.stat().st_size > most_bytes:
        raise BenchmarkError(f"{path} is over the limit of {most_bytes:,} bytes a file.")


def read_bytes(path: Path) -> bytes:
    require_size(path, MOST_FILE_BYTES)
    return path.read_bytes()


def read_json[Content](path: Path, kind: type[Content]) -> Content:
    """Only the fields that `kind` names are built, so polygons cost no memory."""
    try:
        content = read_bytes(path).removeprefix(b"\xef\xbb\xbf")
        return msgspec.json.decode(content, type=kind, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BenchmarkError(f"{path} is not the UTF-8 JSON that was expected: {error}") from error
