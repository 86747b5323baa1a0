"""`data fetch`: a suite's annotations, then only the photos that its tasks and caps need."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from benchmark import progress
from benchmark.data.archives import extract, is_archive
from benchmark.data.dataset import photo_paths
from benchmark.data.download import download, require_space
from benchmark.data.index import read_index
from benchmark.data.photo_folders import official_name
from benchmark.data.photos import check_photos, is_readable
from benchmark.data.readers import find_layouts
from benchmark.data.selection import select
from benchmark.errors import BenchmarkError
from benchmark.prefetch import prefetched
from benchmark.settings import Settings
from benchmark.storage import Cache, exclusively

MOST_SINGLE_PHOTOS = 25_000  # of one folder; beyond this its archive is the better way
_COCO = "http://images.cocodataset.org"
_PHOTO_NAME = re.compile(r"((?:train|val)201[47])/\w+\.jpg")
_PHOTO_BYTES = 170_000
_CONNECTIONS = 8


class _Archive(NamedTuple):
    url: str
    folder: str
    members: tuple[str, ...]


_KARPATHY = _Archive(
    "http://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
    "annotations",
    ("dataset_coco.json",),
)
_INSTANCES = _Archive(
    f"{_COCO}/annotations/annotations_trainval2014.zip",
    "annotations",
    ("instances_train2014.json", "instances_val2014.json"),
)


def _mdetr(name: str, *tests: str) -> list[_Archive]:
    members = tuple(f"finetune_{name}_{split}.json" for split in ("train", "val", *tests))
    url = "https://zenodo.org/record/4729015/files/mdetr_annotations.tar.gz"
    return [_Archive(url, "mdetr_annotations", members)]


_ANNOTATIONS = {
    "coco": [_KARPATHY, _INSTANCES],
    "karpathy": [_KARPATHY],
    "refcoco": _mdetr("refcoco", "testA", "testB"),
    "refcoco+": _mdetr("refcoco+", "testA", "testB"),
    "refcocog": _mdetr("refcocog", "test"),
}


def fetch(settings: Settings, for_training: bool, mirror: str | None) -> None:
    if settings.dataset.source not in _ANNOTATIONS:
        raise BenchmarkError(f"The suite {settings.suite} has nothing to download.")
    if settings.data is None:
        raise BenchmarkError("Say where to put the data, with --data DIR.")
    if mirror and urlsplit(mirror).scheme not in ("http", "https"):
        raise BenchmarkError(f"--mirror must begin with http:// or https://, unlike {mirror!r}.")
    fetcher = _Fetcher(settings, Path(settings.data), mirror)
    with exclusively(fetcher.downloads):
        fetcher.annotations()
        fetcher.photos(for_training)
    progress.note(f"{settings.data} is ready for --suite {settings.suite} with these settings.")


class _Fetcher:
    def __init__(self, settings: Settings, root: Path, mirror: str | None) -> None:
        self.settings, self.root, self.mirror = settings, root, mirror
        self.downloads = root / "downloads"

    def _address(self, url: str) -> str:
        return self.mirror.rstrip("/") + urlsplit(url).path if self.mirror else url

    def _archive_path(self, url: str) -> Path:
        return self.downloads / url.rpartition("/")[2]

    def _unpack(self, targets: dict[str, dict[str, Path]]) -> None:
        """Archives stay until all are unpacked, which marks unfinished work for the next call."""
        brought = {url for url in targets if not self._archive_path(url).exists()}
        for url in targets:
            download(self._address(url), self._archive_path(url), is_archive, shown=True)
        for url, members in targets.items():
            extract(self._archive_path(url), members)
        for url in brought:  # One that was here before may be the user's own copy.
            self._archive_path(url).unlink()

    def annotations(self) -> None:
        archives = _ANNOTATIONS[self.settings.dataset.source]
        try:
            find_layouts(self.settings, self.root)
            if not any(self._archive_path(archive.url).exists() for archive in archives):
                return
        except BenchmarkError:
            progress.note("Fetching annotations.")
        targets = {
            a.url: {name: self.root / a.folder / name for name in a.members} for a in archives
        }
        self._unpack({u: t for u, t in targets.items() if not all(p.exists() for p in t.values())})

    def photos(self, for_training: bool) -> None:
        index = read_index(self.settings, cache := Cache(self.settings.cache))
        paths = photo_paths(index, select(index.annotations.records, self.settings, for_training))
        checked, missing = check_photos(set(paths.values()), index.root, cache), defaultdict(list)
        for key, path in paths.items():
            if isinstance(checked[path], str):
                name = official_name(index.annotations.photos[key].name)
                if not (official := _PHOTO_NAME.fullmatch(name)):
                    raise BenchmarkError(f"{path} cannot be read, and is none of COCO's photos.")
                if Path(path).exists():
                    progress.note(f"Setting {path} aside: {checked[path]}.")
                    Path(path).replace(f"{path}.damaged")
                missing[official[1]].append(name)
        count = sum(map(len, missing.values()))
        progress.note(f"Fetching {count:,} of the {len(paths):,} photos that are needed.")
        require_space(self.root, count * _PHOTO_BYTES)
        for folder, names in missing.items():
            url = f"{_COCO}/zips/{folder}.zip"
            if len(names) > MOST_SINGLE_PHOTOS or self._archive_path(url).exists():
                self._unpack({url: {Path(name).name: self.root / name for name in names}})
                continue
            with progress.bar(folder, len(names)) as advance:
                for _ in prefetched(self._photo, names, _CONNECTIONS):
                    advance(1)

    def _photo(self, name: str) -> None:
        download(self._address(f"{_COCO}/{name}"), self.root / name, is_readable)
