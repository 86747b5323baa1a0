"""Data beside a run's tasks: test sets for retention, and reference data for distillation."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from benchmark.data.checks import text_fault
from benchmark.data.dataset import Dataset
from benchmark.data.examples import TRAIN, Example, Text
from benchmark.data.loading import load_dataset
from benchmark.data.manifest import TABLE_NAME, TRACK_OF_BENCHMARK
from benchmark.data.photos import users_photos
from benchmark.data.readers import user_table
from benchmark.data.selection import clean_caption
from benchmark.errors import BenchmarkError, first_few
from benchmark.settings import Settings
from benchmark.utils import progress
from benchmark.utils.storage import Cache

REFERENCE = "reference"


def _examples(dataset: Dataset, splits: Iterable[str]) -> list[Example]:
    tasks = (examples for split in splits for examples in dataset.splits.get(split, {}).values())
    return [example for examples in tasks for example in examples]


def _refuse_shared_photos(ours: Iterable[Example], others: Iterable[Example], fault: str) -> None:
    known = {example.picture.digest for example in ours}
    shared = {example.picture.id for example in others if example.picture.digest in known}
    if shared:
        raise BenchmarkError(f"{fault}: {first_few(sorted(shared), 5)}.")


def retention_sets(settings: Settings, cache: Cache, dataset: Dataset) -> dict[str, Dataset]:
    """Those of `eval.retention`, by name. With a holdout, these are held out too."""
    sets = {}
    for entry in settings.eval.retention:
        path = Path(entry)
        name = path.parent.name if path.name == TABLE_NAME else path.stem
        if name in sets:
            raise BenchmarkError(f"Two sets of --eval.retention are named {name}. Rename one.")
        if path.is_absolute():
            found: Dataset | None = _test_set(settings, cache, "table", path)
        else:
            found = _built_in_beside_data(settings, cache, name)
        if found:
            sets[name] = found
            _refuse_shared_photos(
                _examples(dataset, [TRAIN]),
                _examples(found, found.splits),
                f"Retention is for photos that are never trained on, unlike these of {name}",
            )
    return sets


def _built_in_beside_data(settings: Settings, cache: Cache, name: str) -> Dataset | None:
    """A suite names it for all its users, so a run goes on without it."""
    if settings.track != "retrieval" or TRACK_OF_BENCHMARK.get(name) != "retrieval":
        raise BenchmarkError(f"--eval.retention takes a table in place of {name} here.")
    data = Path(settings.data or "data")
    parent = (data if data.is_dir() else data.parent).parent
    folders = [parent / name, parent / name.removesuffix("-small")]
    present = [folder for folder in folders if (folder / TABLE_NAME).exists()]
    reason = f"`data fetch --suite {name} --data {folders[0]}` would add it."
    if present:
        try:
            return _test_set(settings, cache, name, present[0])
        except BenchmarkError as error:
            reason = f"{present[0]} cannot serve. {error}"
    progress.note(f"Retention on {name} is not measured: {reason}")
    return None


def _test_set(settings: Settings, cache: Cache, source: str, path: Path) -> Dataset:
    described = replace(settings.dataset, source=source, task_names=None)
    own = replace(settings, data=str(path), dataset=described, order=None, tasks=None)
    found = load_dataset(own, cache, for_training=False)
    found.require_sound(for_training=False)
    return found


def reference_set(settings: Settings, cache: Cache, dataset: Dataset) -> Dataset | None:
    """The table of `train.reference`, as the one task of a training split."""
    if settings.train.reference is None:
        return None
    table, rows = user_table.images_and_texts(Path(settings.train.reference))
    paths = {image: str(table.parent / image) for image, _ in rows}
    photos = users_photos(paths, table.parent, cache)
    examples = []
    for image, words in sorted(rows):
        if text_fault(words):
            raise BenchmarkError(f"{table}: {image} has {text_fault(words)}.")
        photo = photos[image]
        text = Text(clean_caption(words, settings.dataset.clean_captions))
        # No loss reads this box. It only fills a grounding batch's place for one.
        box = (0, 0, *photo.size) if settings.track == "grounding" else None
        examples.append(Example(photo, text, REFERENCE, box))
    _refuse_shared_photos(
        _examples(dataset, dataset.splits),
        examples,
        f"Reference data must share no photo with the tasks, unlike these of {table}",
    )
    return Dataset([REFERENCE], [REFERENCE], {TRAIN: {REFERENCE: examples}}, "table", {})
