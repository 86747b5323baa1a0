"""Takes named files out of an archive. Where they go is never the archive's to say."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from gzip import BadGzipFile
from pathlib import Path, PurePosixPath
from typing import IO

from benchmark.data.fetching.transfer import require_space
from benchmark.errors import BenchmarkError, first_few
from benchmark.utils import progress
from benchmark.utils.storage import PARTIAL


def is_archive(path: Path) -> bool:
    return zipfile.is_zipfile(path) or tarfile.is_tarfile(path)


def extract(archive: Path, targets: Mapping[str, Path], optional: Collection[str] = ()) -> None:
    """Write each member whose file name is a key of `targets` to that path, unless it exists.

    The archive must hold them all, except those named in `optional`.
    """
    wanted = {name: path for name, path in targets.items() if not path.exists()}
    try:
        with progress.bar(f"Unpacking {archive.name}", len(wanted)) as advance:
            for name, size, content in _files(archive):
                target = wanted.pop(PurePosixPath(name).name, None)
                if target:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    require_space(target.parent, size)
                    partial = target.with_name(f".{target.name}{PARTIAL}")
                    with partial.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    partial.replace(target)
                    advance(1)
    except (zipfile.BadZipFile, tarfile.TarError, BadGzipFile, zlib.error, EOFError) as error:
        raise BenchmarkError(
            f"{archive} is damaged ({error}). Delete it and fetch again."
        ) from error
    missing = [name for name in wanted if name not in optional]
    if missing:
        raise BenchmarkError(f"{archive} lacks {first_few(missing)}.")


def _files(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                with zipped.open(entry) as content:
                    yield entry.filename, entry.file_size, content
    else:
        with tarfile.open(archive) as tarred:
            for member in tarred:
                stream = tarred.extractfile(member) if member.isfile() else None
                if stream:
                    yield member.name, member.size, stream
