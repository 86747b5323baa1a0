"""A stored run's files, which lie in a folder or in a pack: the one zip file that `pack` writes."""

import csv
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources.abc import Traversable
from pathlib import Path

import msgspec

from benchmark.errors import BenchmarkError

PACK_SUFFIX = ".run.zip"
MOST_PACK_BYTES = 2**30

_DAMAGE = (msgspec.DecodeError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, csv.Error)


@contextmanager
def intact(path: Path) -> Iterator[None]:
    """Blame this file for whatever goes wrong in reading it."""
    try:
        yield
    except FileNotFoundError as error:
        raise BenchmarkError(f"{path} is missing from its run.") from error
    except _DAMAGE as error:
        raise BenchmarkError(f"{path} is damaged: {error}") from error


def files_of(run: Path) -> Traversable:
    """A pack is held in memory, so that a report of many keeps no file open."""
    if not run.is_file():
        return run
    if not run.name.endswith(".zip"):
        raise BenchmarkError(f"{run} is neither a run's folder nor a pack.")
    with intact(run):
        _require_within_limit(run, run.stat().st_size)
        archive = zipfile.ZipFile(io.BytesIO(run.read_bytes()))
        _require_within_limit(run, sum(member.file_size for member in archive.infolist()))
        return zipfile.Path(archive)


def _require_within_limit(pack: Path, size: int) -> None:
    if size > MOST_PACK_BYTES:
        raise BenchmarkError(f"{pack} is over the limit of {MOST_PACK_BYTES:,} bytes.")
