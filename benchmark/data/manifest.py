"""What a built-in benchmark consists of, without its images and texts.

A manifest lists each image's name, task, split and size, with a digest of its texts and a
fingerprint of its pixels. Two copies that match it are the same data, even where their JPEG
encoders wrote other bytes. In grounding, an image has a line for each object that is described.
"""

import csv
import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from benchmark.data.annotations import Record
from benchmark.data.examples import Box
from benchmark.data.photos import Photo
from benchmark.errors import BenchmarkError
from benchmark.settings import Settings, TrackName
from benchmark.utils.storage import Cache, digest

FOLDER = Path(__file__).parent / "manifests"
TRACK_OF_BENCHMARK: dict[str, TrackName] = {
    "domains": "retrieval",
    "coco-small": "retrieval",
    "refcoco-small": "grounding",
}
TABLE_NAME = "table.csv"
BOX_DECIMALS = 2

_GRID_SIDE = 8
_FINGERPRINT_BYTES = 16
# Distances in grey levels: of a JPEG saved again, and of a drawing shifted by a third of a pixel.
_JPEG_ERROR = 1.5
_TOLERANCE = 4.0


class Subject(NamedTuple):
    """What some texts describe: a whole image in retrieval, or one object in grounding."""

    task: str
    digest: str  # of the texts, and of the box


class Entry(NamedTuple):
    split: str
    size: tuple[int, int]
    fingerprint: bytes
    subjects: list[Subject]


Manifest = Mapping[str, Entry]  # by the image's path in the data folder


def manifest_file(settings: Settings) -> Path | None:
    """None if the `dataset.source` has no manifest."""
    source = settings.dataset.source
    if source not in TRACK_OF_BENCHMARK:
        return None
    if TRACK_OF_BENCHMARK[source] != settings.track:
        raise BenchmarkError(f"{source} has no data for {settings.track}. Give --suite {source}.")
    return FOLDER / f"{source}.csv"


def read_manifest(path: Path) -> Manifest:
    entries = {}
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            image = row["image"]
            if image not in entries:
                size = int(row["width"]), int(row["height"])
                entries[image] = Entry(row["split"], size, bytes.fromhex(row["fingerprint"]), [])
            entries[image].subjects.append(Subject(row["task"], row["texts_digest"]))
    return entries


def subject_digest(texts: Iterable[str], box: Box | None) -> str:
    """Of one subject's texts, whatever their order and spacing, and of its box if it has one."""
    lines = sorted(" ".join(text.split()) for text in texts)
    if box:
        lines.append(" ".join(f"{value:.{BOX_DECIMALS}f}" for value in box))
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:8]


def subjects_of(records: Iterable[Record]) -> list[Subject]:
    """Those that one image's records describe, in sorted order."""
    texts = defaultdict(list)
    for record in records:
        texts[record.task or "", record.box].append(record.words)
    return sorted(Subject(task, subject_digest(words, box)) for (task, box), words in texts.items())


def fingerprint(image: Image.Image) -> bytes:
    """Sixteen random projections of the image's mean colours on an 8 x 8 grid, modulo 256.

    The distance of two fingerprints estimates that of the grids. No picture can be had from one.
    """
    grid = image.resize((_GRID_SIDE, _GRID_SIDE), Image.Resampling.BOX)
    projected = _projections() @ np.asarray(grid, np.float64).ravel()
    return bytes(round(value) % 256 for value in projected.tolist())


@cache
def _projections() -> NDArray[np.float64]:
    """Rows of unit length. The signs come from a hash, which no library release can change."""
    values = 3 * _GRID_SIDE**2
    noise = hashlib.shake_128(b"fingerprint").digest(_FINGERPRINT_BYTES * values)
    signs = np.where(np.frombuffer(noise, np.uint8) % 2, 1.0, -1.0)
    return signs.reshape(_FINGERPRINT_BYTES, values) / math.sqrt(values)


def distances(found: bytes, listed: Iterable[bytes]) -> NDArray[np.float64]:
    """The root mean square difference from each listed fingerprint, in grey levels."""
    rows = np.frombuffer(b"".join(listed), np.int8).reshape(-1, _FINGERPRINT_BYTES)
    wrapped = rows - np.frombuffer(found, np.int8)
    root_mean_squares: NDArray[np.float64] = np.sqrt(np.square(wrapped, dtype=float).mean(1))
    return root_mean_squares


def image_fault(manifest: Manifest, image: str, size: tuple[int, int], found: bytes) -> str | None:
    """Why a file of this size and fingerprint is not the listed image."""
    entry = manifest[image]
    if size != entry.size:
        return f"it has {size[0]}x{size[1]} pixels, not {entry.size[0]}x{entry.size[1]}"
    (own_distance,) = distances(found, [entry.fingerprint])
    if own_distance > _TOLERANCE:
        return "it shows something else"
    if own_distance > _JPEG_ERROR:  # Some images are within the tolerance of a near twin.
        to_all = distances(found, (other.fingerprint for other in manifest.values()))
        if to_all.min() + _JPEG_ERROR < own_distance:
            return f"it shows {list(manifest)[to_all.argmin()]}"
    return None


def wrong_images(manifest: Manifest, photos: Iterable[Photo], cache: Cache) -> dict[str, str]:
    """The fault of each listed photo that is not the benchmark's, by its name."""
    name = f"fingerprints/{digest(_projections().tobytes())}"
    known = cache.read(name, dict[str, bytes]) or {}
    listed = [photo for photo in photos if photo.id in manifest]
    new = {photo.digest: fingerprint(photo.open()) for photo in listed if photo.digest not in known}
    if new:
        known |= new
        cache.write(name, known)
    faults = {p.id: image_fault(manifest, p.id, p.size, known[p.digest]) for p in listed}
    return {image: fault for image, fault in faults.items() if fault}


def table_faults(manifest: Manifest, records: Iterable[Record]) -> Iterator[str]:
    """One message for each image whose rows are not the benchmark's."""
    rows_by_image = defaultdict(list)
    for record in records:
        rows_by_image[record.photo].append(record)
    for image in sorted(rows_by_image.keys() - manifest.keys()):
        yield f"The table lists {image}, which is no part of this benchmark."
    for image, entry in manifest.items():
        rows = rows_by_image.get(image)
        tasks = sorted({subject.task for subject in entry.subjects})
        if not rows:
            yield f"The table lacks {image}."
        elif any(row.task not in tasks or row.split != entry.split for row in rows):
            yield f"The table must list {image} under {', '.join(tasks)} and {entry.split} alone."
        elif subjects_of(rows) != sorted(entry.subjects):
            what = "texts or boxes" if rows[0].box else "texts"
            yield f"The table's {what} of {image} are not the benchmark's."
