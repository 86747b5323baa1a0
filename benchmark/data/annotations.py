"""What a reader returns: annotations whose photos have not been looked at yet."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from benchmark.data.examples import Box, Spans
from benchmark.errors import BenchmarkError

MOST_FILE_BYTES = 2**31

Content = TypeVar("Content")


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


class Layout(NamedTuple):
    """The files of one format that were found, and how to read them."""

    name: str
    files: list[Path]
    read: Callable[[], Annotations]
    published: bool = True  # A published set is taken as it is; users can mend their own.
    manifest: Path | None = None  # what a built-in benchmark's table and images must match


def read_bytes(path: Path) -> bytes:
    if path.stat().st_size > MOST_FILE_BYTES:
        raise BenchmarkError(f"{path} is over the limit of {MOST_FILE_BYTES:,} bytes a file.")
    return path.read_bytes()


def read_json(path: Path, kind: type[Content]) -> Content:
    """Only the fields that `kind` names are built, so polygons cost no memory."""
    try:
        content = read_bytes(path).removeprefix(b"\xef\xbb\xbf")
        return msgspec.json.decode(content, type=kind, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BenchmarkError(f"{path} is not the UTF-8 JSON that was expected: {error}") from error
