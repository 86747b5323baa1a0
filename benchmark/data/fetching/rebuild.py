"""Builds the folder of a benchmark that has a manifest, from its publishers' files."""

import csv
import io
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from PIL import Image

from benchmark.data.fetching import captions, expressions
from benchmark.data.fetching.downloads import Downloads, set_aside
from benchmark.data.fetching.drawing import as_jpeg
from benchmark.data.fetching.publisher import Publisher
from benchmark.data.index import read_index
from benchmark.data.loading import photo_paths
from benchmark.data.manifest import (
    TABLE_NAME,
    Manifest,
    fingerprint,
    image_fault,
    subject_digest,
    table_faults,
    wrong_images,
)
from benchmark.data.photos import check_photos
from benchmark.data.selection import select
from benchmark.errors import BenchmarkError, first_few
from benchmark.settings import Settings
from benchmark.utils import progress
from benchmark.utils.storage import Cache, write_atomically

Row = list[str | float]

# By the benchmark, and then by the first folder of an image's path in its manifest.
PUBLISHERS: dict[str, dict[str, type[Publisher]]] = {
    "domains": {
        "aerial": captions.Aerial,
        "birds": captions.Birds,
        "textures": captions.Textures,
        "tangrams": captions.Tangrams,
        "emoji": captions.Emoji,
    },
    "coco-small": {"images": captions.Coco},
    "refcoco-small": {"images": expressions.RefCoco},
}

_ORIGINALS = "originals"
_COLUMNS = ["image", "text", "task", "split"]
_BOX_COLUMNS = ["x", "y", "width", "height"]


def rebuild(
    manifest: Manifest, settings: Settings, downloads: Downloads, for_training: bool
) -> None:
    """The whole table, and then the images that these settings need and the folder lacks."""
    progress.note("These sets keep their publishers' terms:")
    for publisher, _ in _by_publisher(manifest, settings, downloads):
        progress.note(f"  {publisher.terms}")
    table = downloads.root / TABLE_NAME
    if not table.exists():
        write_atomically(table, _table(manifest, settings, downloads))
    missing = _missing_images(manifest, settings, downloads, for_training)
    progress.note(f"Fetching {len(missing):,} images.")
    faults = []
    for publisher, images in _by_publisher(missing, settings, downloads):
        faults += _write_images(publisher, images, manifest)
    shutil.rmtree(downloads.folder / _ORIGINALS, ignore_errors=True)
    if faults:
        raise BenchmarkError(f"These images are not the benchmark's: {first_few(faults, 5, '; ')}.")


def _by_publisher(
    images: Iterable[str], settings: Settings, downloads: Downloads
) -> list[tuple[Publisher, dict[str, str]]]:
    """Each publisher, with its names of these images and their paths in the data folder."""
    grouped: dict[str, dict[str, str]] = defaultdict(dict)
    for image in images:
        first_folder, _, name = str(PurePosixPath(image).with_suffix("")).partition("/")
        grouped[first_folder][name] = image
    publishers = PUBLISHERS[settings.dataset.source]
    return [
        (publishers[folder](downloads, downloads.folder / _ORIGINALS / folder), names)
        for folder, names in grouped.items()
    ]


def _table(manifest: Manifest, settings: Settings, downloads: Downloads) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(_COLUMNS + _BOX_COLUMNS if settings.track == "grounding" else _COLUMNS)
    for publisher, images in _by_publisher(manifest, settings, downloads):
        writer.writerows(_rows(publisher, images, manifest))
    return buffer.getvalue().encode()


def _rows(publisher: Publisher, images: dict[str, str], manifest: Manifest) -> list[Row]:
    """Of each subject of these images, from the candidate that has its digest."""
    candidates = publisher.candidates(list(images))
    rows: list[Row] = []
    unmatched = set()
    for name, image in images.items():
        entry = manifest[image]
        by_digest = {subject_digest(texts, box): (texts, box) for texts, box in candidates[name]}
        for subject in entry.subjects:
            if subject.digest not in by_digest:
                unmatched.add(image)
                continue
            texts, box = by_digest[subject.digest]
            for text in texts:
                words = " ".join(text.split())
                rows.append([image, words, subject.task, entry.split, *(box or ())])
    if unmatched:
        shutil.rmtree(publisher.folder)  # So that the next call fetches them afresh.
        raise BenchmarkError(
            f"The annotations that came for {len(unmatched):,} of {len(images):,} images are not "
            f"the benchmark's: {first_few(sorted(unmatched), 5)}. If the publisher's files differ "
            "from those that the benchmark was made from, fetching again will not help. "
            "Please report this message."
        )
    return rows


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
