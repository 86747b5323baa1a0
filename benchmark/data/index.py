"""A data set's annotations in one canonical order, read once and then kept in the cache."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmark.data.annotations import MOST_RECORDS, Annotations, Layout, Record
from benchmark.data.examples import task_key
from benchmark.data.readers import find_layouts
from benchmark.errors import BenchmarkError, first_few
from benchmark.settings import Settings
from benchmark.utils import progress
from benchmark.utils.storage import Cache, digest, source_digest, stamp


class Index(NamedTuple):
    annotations: Annotations
    layout: Layout
    root: Path  # photos' names start here


def read_index(settings: Settings, cache: Cache) -> Index:
    if settings.data is None:
        raise BenchmarkError(f"The suite {settings.suite} needs --data PATH.")
    data = Path(settings.data)
    if not data.exists():
        raise BenchmarkError(f"The data is missing: there is no {data}.")
    layout, *others = find_layouts(settings, data)
    if others:
        passed_over = ", ".join(other.name for other in others)
        progress.note(f"Reading {layout.name} annotations, in preference to: {passed_over}.")
    name = "annotations/" + digest(
        [(str(path), stamp(path)) for path in layout.files],
        (layout.name, settings.track),
        source_digest(Path(__file__).parent.rglob("*.py")),
    )
    annotations = cache.read(name, Annotations)
    if annotations is None:
        with progress.bar("Reading annotations", None):
            annotations = _canonical(layout.read(), layout)
        cache.write(name, annotations)
    return Index(annotations, layout, data if data.is_dir() else data.parent)


def _canonical(annotations: Annotations, layout: Layout) -> Annotations:
    """Neither a format's order of records nor its stray spaces may change a result."""
    if len(annotations.records) > MOST_RECORDS:
        raise BenchmarkError(
            f"{first_few(layout.files)}: over the limit of {MOST_RECORDS:,} texts."
        )
    unlisted = {record.photo for record in annotations.records} - annotations.photos.keys()
    if unlisted:
        raise BenchmarkError(
            f"{first_few(layout.files)} annotate unlisted photos: {first_few(sorted(unlisted))}."
        )
    for record in annotations.records:
        if record.spans is None:  # Spans count characters, so their text stays as it is.
            record.words = " ".join(record.words.split())
    _unify_task_spellings(annotations.records)
    annotations.records.sort(key=lambda r: (len(r.photo), r.photo, r.words, r.box or ()))
    return annotations


def _unify_task_spellings(records: list[Record]) -> None:
    """Names that differ only in letter case are one task, under its most common spelling."""
    by_key: dict[str, str] = {}
    usual = {}
    for name, _ in Counter(record.task for record in records if record.task).most_common():
        usual[name] = by_key.setdefault(task_key(name), name)
    for record in records:
        record.task = record.task and usual[record.task]
