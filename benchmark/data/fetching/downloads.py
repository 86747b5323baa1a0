"""A data folder's `downloads/`: where files come from, how they are checked, and when they go."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from benchmark.data.fetching.archives import extract, is_archive
from benchmark.data.fetching.transfer import download
from benchmark.errors import BenchmarkError
from benchmark.utils import progress

# COCO's own host name has no valid certificate, so its bucket is addressed directly.
COCO = "https://s3.amazonaws.com/images.cocodataset.org"

_CONNECTIONS = 8


class Archive(NamedTuple):
    url: str
    digest: str | None = None  # as "ALGORITHM:HEX", where one is known
    size: int = 0  # in bytes, where it is large and known
    mirror_path: str | None = None  # where a mirror has it, if not under the address's own path


@dataclass(frozen=True)
class Downloads:
    root: Path  # the data folder
    mirror: str | None
    check_digests: bool

    @property
    def folder(self) -> Path:
        return self.root / "downloads"

    def path(self, archive: Archive) -> Path:
        return self.folder / archive.url.rpartition("/")[2]

    def _address(self, url: str, mirror_path: str | None = None) -> str:
        if not self.mirror:
            return url
        path = url.removeprefix(COCO) if url.startswith(COCO) else urlsplit(url).path
        return self.mirror.rstrip("/") + (mirror_path or path)

    def unpack(
        self, targets: Mapping[Archive, Mapping[str, Path]], optional: Collection[str] = ()
    ) -> None:
        """Fetch archives, and write their members of these names to these paths.

        Archives stay until all are unpacked, which marks unfinished work for the next call.
        """
        brought = [archive for archive in targets if not self.path(archive).exists()]
        for archive in targets:
            address = self._address(archive.url, archive.mirror_path)
            download(address, self.path(archive), is_archive, shown=True)
            self._require_digest(archive)
        for archive, members in targets.items():
            extract(self.path(archive), members, optional)
        for archive in brought:  # One that was here before may be the user's own copy.
            self.path(archive).unlink()

    def _require_digest(self, archive: Archive) -> None:
        if not (archive.digest and self.check_digests):
            return
        algorithm, _, expected = archive.digest.partition(":")
        with self.path(archive).open("rb") as file:
            found = hashlib.file_digest(file, algorithm).hexdigest()
        if found != expected:
            raise BenchmarkError(
                f"{self.path(archive)} is not the published file: its {algorithm} is {found}, not "
                f"{expected}. Delete it and fetch again. If you trust it, pass --skip-digests."
            )

    def files(
        self, title: str, targets: Mapping[str, Path], is_whole: Callable[[Path], bool]
    ) -> None:
        """Fetch many small files, each from its address to its path."""

        def fetch_one(url: str) -> None:
            download(self._address(url), targets[url], is_whole)

        # This pool's threads are daemons, so Ctrl-C does not wait for a stalled server.
        with ThreadPool(_CONNECTIONS) as pool, progress.bar(title, len(targets)) as advance:
            for _ in pool.imap_unordered(fetch_one, targets):
                advance(1)


def set_aside(path: Path, fault: str) -> None:
    """Make way for a good copy, without losing what was there."""
    kept = path.with_name(f"{path.name}.damaged")
    while kept.exists():
        kept = kept.with_name(f"{kept.name}~")
    progress.note(f"Setting {path} aside: {fault}.")
    path.replace(kept)
