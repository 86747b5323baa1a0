"""The batches of each epoch. They depend on the seed alone, so a resumed run gets the same."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from benchmark.backbones.keep_budget import KeepBudget
from benchmark.backbones.kept_activations import KeptActivations
from benchmark.backbones.training_images import TrainingImages
from benchmark.data.examples import Example, distinct_inputs
from benchmark.method import Expert, Unprompted
from benchmark.tracks.base import Images, Track
from benchmark.utils.prefetch import chunks, prefetched
from benchmark.utils.storage import derived_seed


def epoch_groups(examples: Sequence[Example], one_text: bool) -> list[list[int]]:
    """Groups of rows. An epoch takes one row of each group, and the next epoch the next row."""
    groups: dict[object, list[int]] = {}
    for row, example in enumerate(examples):
        key = example.picture.digest if one_text else row
        groups.setdefault(key, []).append(row)
    return list(groups.values())


class Batches:
    def __init__(self, track: Track, examples: Sequence[Example], features: Unprompted) -> None:
        """`features` have a row an example, and are empty unless the expert reads them."""
        self.track = track
        self.examples = examples
        self.features = features
        self.settings = track.settings
        self.runtime = track.backbone.runtime
        self.budget = KeepBudget(track.backbone)
        self.images = TrainingImages(track.backbone, self.budget)
        self.kept_images = KeptActivations(track.backbone, "image")
        self.kept_texts = KeptActivations(track.backbone, "text")

        rng = random.Random(derived_seed(self.settings.seed, "texts"))
        groups = epoch_groups(examples, self.settings.train.one_text)
        self._groups = [rng.sample(rows, len(rows)) for rows in groups]
        self.samples_per_epoch = len(groups)
        if self.settings.train.drop_last and len(groups) >= self.settings.batch_size:
            self.samples_per_epoch -= len(groups) % self.settings.batch_size
        self.steps_per_epoch = len(range(0, self.samples_per_epoch, self.settings.batch_size))

    def keep_activations(self, expert: Expert) -> None:
        """Run the layers below the expert's first change once, where that saves work and fits."""
        if self.settings.train.noise or not self.budget.bytes_left:
            return
        towers = [] if self.images.are_augmented else [self.kept_images]
        if not self.track.has_boxes:  # A detector's texts cost little beside its images.
            towers.append(self.kept_texts)
        samples = self.settings.epochs * self.samples_per_epoch
        for kept in towers:
            distinct = distinct_inputs(self.examples, kept.modality)
            if len(distinct) < samples:
                kept.keep(distinct, expert, self.budget)

    def seed_of(self, epoch: int) -> int:
        return derived_seed(self.settings.seed, self.examples[0].task, epoch)

    def rows_of(self, epoch: int) -> list[Sequence[int]]:
        """The examples of each step."""
        shuffled = random.Random(self.seed_of(epoch)).sample(self._groups, self.samples_per_epoch)
        rows = [group[epoch % len(group)] for group in shuffled]
        return chunks(rows, self.settings.batch_size)

    def drawn_rows(self, steps: int, seed: int) -> list[Sequence[int]]:
        """Instead of an epoch, a sample of its own for each step."""
        rng = random.Random(seed)
        size = min(self.settings.batch_size, len(self._groups))
        samples = (rng.sample(self._groups, size) for _ in range(steps))
        return [[rng.choice(group) for group in sample] for sample in samples]

    def load(self, rows: Sequence[Sequence[int]], seed: int, expert: Expert) -> Iterator[Any]:
        """The track's batches of these rows, on the device. Threads prepare them ahead."""

        def prepare(step: int) -> Any:
            return self.batch(rows[step], derived_seed(seed, step), expert)

        self.track.backbone.prompted_towers(expert)  # Found out here, before several threads ask.
        for batch in prefetched(prepare, range(len(rows)), self.runtime.workers):
            yield self.runtime.upload(batch)

    def batch(self, rows: Sequence[int], seed: int, expert: Expert) -> Any:
        examples = [self.examples[row] for row in rows]
        features = {modality: table[list(rows)] for modality, table in self.features.items()}
        images: Images
        if self.kept_images:
            images = self.kept_images.of_images(examples), torch.zeros(len(rows), dtype=torch.bool)
        else:
            images = self.images.load([example.picture for example in examples], seed)
        tokens = self.track.backbone.tokens([example.text for example in examples], expert)
        if self.kept_texts:
            tokens = self.kept_texts.added_to(tokens, examples)
        batch = self.track.training_batch(examples, images, tokens, features)
        return self.runtime.pin(batch)
