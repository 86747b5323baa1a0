"""Digests, and files that appear whole or not at all."""

import errno
import hashlib
import io
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import platformdirs
lazy import filelock

from benchmark.errors import BenchmarkError

PARTIAL = ".partial"
# 524 is the kernel's own ENOTSUPP, which some cluster file systems let through.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, 524)


def digest(*parts: object) -> str:
    """SHA-256 of plain values. The order of a dictionary or set makes no difference."""
    return hashlib.sha256(msgspec.msgpack.encode(parts, order="deterministic")).hexdigest()


def derived_seed(*parts: object) -> int:
    """A seed of its own for each step of a run, so that a resumed run draws the same numbers."""
    return int(digest(*parts)[:15], 16)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def source_digest(paths: Iterable[Path]) -> str:
    """Of the files' contents, wherever they lie."""
    return digest(sorted(file_digest(path) for path in set(paths)))


def stamp(path: str | Path) -> tuple[int, int]:
    """Size and time of the last change: a file with the same stamp is not read again."""
    status = os.stat(path)
    # tar, rsync and `cp -p` set the modification time back, but cannot set the other.
    return status.st_size, max(status.st_mtime_ns, status.st_ctime_ns)


def read_text(path: Path, most_bytes: int) -> str:
    """A user's text file."""
    if path.stat().st_size > most_bytes:
        raise BenchmarkError(f"{path} is over the limit of {most_bytes:,} bytes.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BenchmarkError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def write_atomically(path: Path, *parts: bytes | io.BytesIO, durable: bool = True) -> None:
    """Unless `durable`, this does not wait for the disk, and a power cut may damage the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.writelines(part if isinstance(part, bytes) else part.getvalue() for part in parts)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def exclusively(folder: Path) -> Iterator[None]:
    """Own a folder. The system releases the lock with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        try:
            held = filelock.FileLock(folder / ".lock", fallback_to_soft=False).acquire(timeout=0.2)
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            # Without flock, the lock is a file that names its process.
            held = filelock.SoftFileLock(folder / ".owner").acquire(timeout=0.2)
    except filelock.Timeout as error:
        raise BenchmarkError(f"Another process is working in {folder}.") from error
    with held:
        yield


class Cache:
    """Values that can be computed again. A damaged entry reads as a missing one.

    Entries are replaced whole, so concurrent runs need no lock.
    """

    def __init__(self, folder: str | None) -> None:
        self.folder = Path(folder) if folder else platformdirs.user_cache_path("lpi-benchmark")

    def read[Value](self, name: str, kind: type[Value]) -> Value | None:
        try:
            content = memoryview((self.folder / name).read_bytes())
            checksum = content[:32]
            body = content[32:]
            if checksum == hashlib.sha256(body).digest():
                return msgspec.msgpack.decode(body, type=kind)
        except FileNotFoundError, msgspec.DecodeError:
            pass
        return None

    def write(self, name: str, value: Any) -> None:
        body = msgspec.msgpack.encode(value)
        write_atomically(self.folder / name, hashlib.sha256(body).digest(), body, durable=False)

    def file_digest(self, path: Path) -> str:
        name = f"digests/{digest(str(path.resolve()), stamp(path))}"
        known = self.read(name, str)
        if known is None:
            known = file_digest(path)
            self.write(name, known)
        return known
