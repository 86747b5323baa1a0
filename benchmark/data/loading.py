"""From settings to a `Dataset`: generated scenes, or annotations joined with checked photos."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmark.data import checks, scenes
from benchmark.data.annotations import Record
from benchmark.data.box_formats import BoxFormat, box_format
from benchmark.data.dataset import GENERATED, Dataset
from benchmark.data.decoding import DamagedImageError
from benchmark.data.examples import SUPER_CATEGORIES, TRAIN, Example, Splits, Text
from benchmark.data.index import Index, read_index
from benchmark.data.manifest import Manifest, read_manifest, table_faults, wrong_images
from benchmark.data.photo_folders import PhotoFolders
from benchmark.data.photos import Photo, check_photos
from benchmark.data.selection import Selection, clean_caption, order_tasks, select
from benchmark.data.task_names import task_name_faults
from benchmark.errors import BenchmarkError, first_few
from benchmark.settings import Settings
from benchmark.utils.storage import Cache

# More damaged photos than this share of a published set mean a bad copy, not a flaw of the set.
_MOST_DAMAGED = 0.001


def load_dataset(settings: Settings, cache: Cache, for_training: bool) -> Dataset:
    """Without `for_training`, the training photos are neither needed nor read."""
    if settings.dataset.source == "scenes":
        return _generate(settings, for_training)
    with _without_garbage_collection():
        index = read_index(settings, cache)
        selection = select(index.annotations.records, settings, for_training)
        return _Assembly(index, selection, settings, cache).dataset


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A million new tuples would trigger many passes that find nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _generate(settings: Settings, for_training: bool) -> Dataset:
    dataset = settings.dataset
    tasks = order_tasks(SUPER_CATEGORIES, settings)
    if settings.data:
        raise BenchmarkError(f"The suite {settings.suite} is generated. Name a --suite for --data.")

    def scenes_of(split: str, count: int | None) -> dict[str, list[Example]]:
        return {t: scenes.generate(settings.track, t, split, count, dataset.seed) for t in tasks}

    if dataset.holdout:
        splits = _with_holdout(scenes_of(TRAIN, dataset.train_cap), dataset.holdout)
        if not for_training:
            del splits[TRAIN]
    else:
        splits = {TRAIN: scenes_of(TRAIN, dataset.train_cap)} if for_training else {}
        splits["test"] = scenes_of("test", dataset.test_cap)
    counts = {(s, t): (len(group), len(group)) for s in splits for t, group in splits[s].items()}
    return Dataset(tasks, list(SUPER_CATEGORIES), splits, GENERATED, counts)


def _with_holdout(training: dict[str, list[Example]], share: float) -> Splits:
    """Scenes are drawn at random, so the last of each task are as good a sample as any."""
    splits: Splits = {TRAIN: {}, "val": {}}
    for task, examples in training.items():
        held = round(share * len(examples))
        if not 0 < held < len(examples):
            raise BenchmarkError(f"Too few scenes of {task} for --dataset.holdout {share}.")
        splits[TRAIN][task] = examples[:-held]
        splits["val"][task] = examples[-held:]
    return splits


def photo_paths(index: Index, selection: Selection) -> dict[str, str]:
    """The file of each photo that the selection needs."""
    groups = (group for tasks in selection.records.values() for group in tasks.values())
    names = {r.photo: index.annotations.photos[r.photo].name for group in groups for r in group}
    if not index.layout.published:
        return {key: str(index.root / name) for key, name in names.items()}
    folders = PhotoFolders(index.root)
    return {key: folders.path(name) for key, name in names.items()}


class _Assembly:
    """Joins the selected records with their checked photos."""

    def __init__(
        self, index: Index, selection: Selection, settings: Settings, cache: Cache
    ) -> None:
        self.index = index
        self.settings = settings
        sizes = {
            (split, task): (len({record.photo for record in records}), len(records))
            for split, tasks in selection.records.items()
            for task, records in tasks.items()
        }
        self.dataset = Dataset(selection.tasks, selection.all_tasks, {}, index.layout.name, sizes)
        self.dataset.left_out = selection.left_out
        records = index.annotations.records
        self._check_annotations(records)

        self.photos = self._readable(selection, cache)
        self.box_format = BoxFormat()
        if not index.layout.published:
            self.dataset.faults += task_name_faults(records, settings.dataset.task_names)
            photo_sizes = (photo.size for photo in self.photos.values())
            self.box_format = box_format(index.annotations, photo_sizes, settings.dataset)
        if index.layout.manifest:
            self._compare_with(read_manifest(index.layout.manifest), cache)

        self.test_photo_by_content = self._test_photos(selection)
        self._add_examples(selection)
        self.dataset.faults = list(dict.fromkeys(self.dataset.faults))

    def _check_annotations(self, records: list[Record]) -> None:
        self.dataset.faults += checks.shared_photos(records)
        if self.settings.track == "retrieval":
            self.dataset.faults += checks.photos_of_several_tasks(records)
            split_of_photo = {record.photo: record.split for record in records}
            self.dataset.annotated.update(split_of_photo.values())
        else:
            self.dataset.annotated.update(record.split for record in records)

    def _test_photos(self, selection: Selection) -> dict[str, str]:
        """Each test photo's key, by the digest of its file."""
        return {
            self.photos[record.photo].digest: record.photo
            for split, tasks in selection.records.items()
            if split != TRAIN
            for records in tasks.values()
            for record in records
            if record.photo in self.photos
        }

    def _add_examples(self, selection: Selection) -> None:
        for split, tasks in selection.records.items():
            for task, records in tasks.items():
                candidates = (self._example(record, task) for record in records)
                examples = [example for example in candidates if example]
                if examples:
                    self.dataset.splits.setdefault(split, {})[task] = examples
        if not selection.records.keys() - {TRAIN}:
            where = first_few(selection.tasks) or "the data"
            self.dataset.faults.append(f"There is no test query in: {where}.")

    def _compare_with(self, manifest: Manifest, cache: Cache) -> None:
        self.dataset.manifest = manifest
        self.dataset.faults += table_faults(manifest, self.index.annotations.records)
        for image, fault in wrong_images(manifest, self.photos.values(), cache).items():
            self.dataset.faults.append(
                f"{self.photos[image].path} is not the benchmark's image: {fault}. "
                "`data fetch` replaces it."
            )

    def _readable(self, selection: Selection, cache: Cache) -> dict[str, Photo]:
        paths = photo_paths(self.index, selection)
        results = check_photos(set(paths.values()), self.index.root, cache)
        trained = {r.photo for group in selection.records.get(TRAIN, {}).values() for r in group}
        damaged = {key for key in trained if isinstance(results[paths[key]], DamagedImageError)}
        if not self.index.layout.published or len(damaged) > max(1, _MOST_DAMAGED * len(trained)):
            damaged.clear()
        photos = {}
        for key, path in paths.items():
            annotated = self.index.annotations.photos[key].size
            checked = results[path]
            if key in damaged:
                self.dataset.left_out[f"damaged training photo, {Path(path).name}"] += 1
                continue
            if isinstance(checked, Exception):
                self.dataset.faults.append(f"Cannot read {path}: {checked}.")
                continue
            photo = photos[key] = checked.photo(key, path, annotated, self.index.layout.published)
            if self.settings.track == "grounding" and annotated not in (None, photo.size):
                self.dataset.faults.append(f"{path} is {photo.size}, but annotated as {annotated}.")
        return photos

    def _example(self, record: Record, task: str) -> Example | None:
        """None if the record cannot be used. The reason is then a fault, or counted as left out."""
        photo = self.photos.get(record.photo)
        if photo is None:
            return None
        box = self.box_format.in_pixels(record.box, photo.size) if record.box else None
        box_fault = checks.box_fault(box, photo) if box else None
        if box_fault:
            self._add_fault(record, task, box_fault)
            return None

        fault = checks.text_fault(record.words)
        may_be_left_out = self.index.layout.published  # Users can mend their own data.
        twin = self.test_photo_by_content.get(photo.digest, photo.id)
        if record.split == TRAIN and twin != photo.id:
            fault = f"the same content as test photo {twin}"
            may_be_left_out |= bool(self.settings.dataset.holdout)
        if fault:
            if may_be_left_out:
                self.dataset.left_out[f"{record.split} texts, as photo {photo.id} has {fault}"] += 1
            else:
                self._add_fault(record, task, fault)
            return None

        rule = self.settings.dataset.clean_captions
        spans = None if rule else record.spans  # Cleaning moves the characters that they count.
        return Example(photo, Text(clean_caption(record.words, rule), spans), task, box)

    def _add_fault(self, record: Record, task: str, fault: str) -> None:
        self.dataset.faults.append(f"Photo {record.photo} ({record.split}, {task}) has {fault}.")
