"""Builds the folder of a benchmark that has a manifest, from its publishers' files."""

import csv
import io
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from PIL import Image

from benchmark.data.fetching.downloads import Downloads, set_aside
from benchmark.data.fetching.drawing import as_jpeg
from benchmark.data.fetching.publishers import PUBLISHERS, Publisher
from benchmark.data.index import read_index
from benchmark.data.loading import photo_paths
from benchmark.data.manifest import (
    TABLE_NAME,
    Manifest,
    fingerprint,
    image_fault,
    table_faults,
    texts_digest,
    wrong_images,
)
from benchmark.data.photos import check_photos
from benchmark.data.selection import select
from benchmark.errors import BenchmarkError, first_few
from benchmark.settings import Settings
from benchmark.utils import progress
from benchmark.utils.storage import Cache, write_atomically

_MOST_TEXTS = 5
_ORIGINALS = "originals"


def rebuild(
    manifest: Manifest, settings: Settings, downloads: Downloads, for_training: bool
) -> None:
    """The whole table, and then the images that these settings need and the folder lacks."""
    progress.note("These sets keep their publishers' terms:")
    for publisher, _ in _by_publisher(manifest, downloads):
        progress.note(f"  {publisher.terms}")
    table = downloads.root / TABLE_NAME
    if not table.exists():
        write_atomically(table, _table(manifest, downloads))
    missing = _missing_images(manifest, settings, downloads, for_training)
    progress.note(f"Fetching {len(missing):,} images.")
    faults = []
    for publisher, images in _by_publisher(missing, downloads):
        faults += _write_images(publisher, images, manifest)
    shutil.rmtree(downloads.folder / _ORIGINALS, ignore_errors=True)
    if faults:
        raise BenchmarkError(f"These images are not the benchmark's: {first_few(faults, 5, '; ')}.")


def _by_publisher(
    images: Iterable[str], downloads: Downloads
) -> list[tuple[Publisher, dict[str, str]]]:
    """Each publisher, with its names of these images and their paths in the data folder."""
    grouped: dict[str, dict[str, str]] = defaultdict(dict)
    for image in images:
        first_folder, _, name = str(PurePosixPath(image).with_suffix("")).partition("/")
        grouped[first_folder][name] = image
    return [
        (PUBLISHERS[folder](downloads, downloads.folder / _ORIGINALS / folder), names)
        for folder, names in grouped.items()
    ]


def _table(manifest: Manifest, downloads: Downloads) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(["image", "text", "task", "split"])
    for publisher, images in _by_publisher(manifest, downloads):
        published = publisher.texts(list(images))
        for name, image in images.items():
            entry = manifest[image]
            texts = [" ".join(text.split()) for text in published.get(name, []) if text.strip()]
            texts = texts[:_MOST_TEXTS]
            if texts_digest(texts) != entry.texts_digest:
                shutil.rmtree(publisher.folder)  # So that the next call fetches them afresh.
                raise BenchmarkError(f"The texts that came for {image} are not the benchmark's.")
            writer.writerows([image, text, entry.task, entry.split] for text in texts)
    return buffer.getvalue().encode()


def _missing_images(
    manifest: Manifest, settings: Settings, downloads: Downloads, for_training: bool
) -> list[str]:
    """Those that are needed and not here. A damaged or wrong one is set aside, and so missing."""
    cache = Cache(settings.cache)
    index = read_index(settings, cache)
    fault = next(table_faults(manifest, index.annotations.records), None)
    if fault:
        raise BenchmarkError(
            f"{fault} Move {downloads.root / TABLE_NAME} away, or choose another --data."
        )
    paths = photo_paths(index, select(index.annotations.records, settings, for_training))
    checked = check_photos(set(paths.values()), index.root, cache)
    faults = {}
    readable = []
    for image, path in paths.items():
        facts = checked[path]
        if isinstance(facts, Exception):
            faults[image] = str(facts)
        else:
            readable.append(facts.photo(image, path, None, published=False))
    faults |= wrong_images(manifest, readable, cache)
    for image, fault in faults.items():
        if (downloads.root / image).exists():
            set_aside(downloads.root / image, fault)
    return list(faults)


def _write_images(publisher: Publisher, images: dict[str, str], manifest: Manifest) -> list[str]:
    """Write those that match the manifest. Returns what is wrong with the others."""
    originals = publisher.originals(list(images))
    faults = []
    with progress.bar("Converting images", len(images)) as advance:
        for name, image in images.items():
            try:
                jpeg = as_jpeg(publisher.draw(originals[name]))
            except BenchmarkError as error:
                faults.append(str(error))
                continue
            with Image.open(io.BytesIO(jpeg), formats=["JPEG"]) as written:
                fault = image_fault(manifest, image, written.size, fingerprint(written))
            if fault:
                faults.append(f"{image}: {fault}")
            else:
                write_atomically(publisher.downloads.root / image, jpeg)
            advance(1)
    return faults
