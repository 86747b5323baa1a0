"""Everything that reads a stage's training data: its trainer, the method's hooks, the keys."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from benchmark.data.dataset import Dataset
from benchmark.data.examples import TRAIN, tower_input
from benchmark.data.other_sets import REFERENCE
from benchmark.engine.batches import Batches
from benchmark.engine.features import Features
from benchmark.engine.gradients import pays_for_outputs
from benchmark.engine.learner import Learner
from benchmark.engine.run_data import RunData
from benchmark.engine.schedule import Schedule
from benchmark.engine.task_data import OwnData, training_batches
from benchmark.engine.timing import Timing
from benchmark.engine.training import Trainer
from benchmark.method import Expert, Method
from benchmark.settings import Modality
from benchmark.tracks.base import Track
from benchmark.utils.storage import derived_seed


class TaskTraining:
    def __init__(
        self,
        track: Track,
        data: RunData,
        features_of: Callable[[Dataset], Features],
        timing: Timing,
    ) -> None:
        self.track = track
        self.tasks = data.tasks.tasks
        self.reference = data.reference
        self.features_of = features_of
        self.features = features_of(data.tasks)
        self.timing = timing
        self.schedule = Schedule(data.tasks, track.settings)

    def begin(self, method: Method, stage: int, expert: Expert) -> Trainer:
        self._call("before_training", method, stage, expert)
        examples = self.schedule.examples(stage)
        with self.timing.measure("keys", 0) if expert.reads_features else nullcontext():
            batches = training_batches(self.track, examples, expert, self.features)
        if not pays_for_outputs(method):  # A teacher may differ in any layer.
            with self.timing.measure("train", 0):
                batches.keep_activations(expert)
        reference = None
        if self.reference:
            examples = self.reference.splits[TRAIN][REFERENCE]
            features = self.features_of(self.reference)
            reference = training_batches(self.track, examples, expert, features)
        return Trainer(method, self.tasks[stage], expert, batches, reference)

    def end(self, method: Method, stage: int, expert: Expert) -> None:
        expert.zero_grad()
        self._call("after_training", method, stage, expert)

    def _call(self, hook: str, method: Method, stage: int, expert: Expert) -> None:
        """With a seed of its own, so that a resumed run draws the same numbers."""
        if not method.defines(hook):
            return
        task = self.tasks[stage]
        data = OwnData(self.track, method, task, self.schedule.own_examples(stage), self.features)
        torch.manual_seed(derived_seed(self.track.settings.seed, task, hook))
        expert.eval()
        with self.timing.measure("train", 0), torch.no_grad():
            getattr(method, hook)(task, data)

    def steps_before(self, stage: int) -> int:
        earlier = (Batches(self.track, self.schedule.examples(s), {}) for s in range(stage))
        return self.track.settings.epochs * sum(batches.steps_per_epoch for batches in earlier)

    def fit_keys(self, learner: Learner, stage: int) -> dict[Modality, Tensor]:
        keys = {}
        expert = learner.method.expert(self.tasks[stage])
        for modality, router in learner.routers.items():
            towers = self.track.routed_by(modality)
            distinct = {}  # An image with five captions counts once.
            for example in self.schedule.own_examples(stage):
                distinct[tuple(tower_input(example, tower)[0] for tower in towers)] = example
            features = partial(self.features.for_examples, TRAIN, examples=list(distinct.values()))
            with self.timing.measure("keys", len(distinct)):
                keys[modality] = router.fit(self.track.router_input(modality, features), expert)
        return keys

    def kept_bytes(self, stage: int) -> int:
        """Of the replay buffer, with its photos at the size that the model reads."""
        kept = self.schedule.buffer_after(stage)
        photos = len({example.picture.digest for example in kept})
        text_bytes = sum(len(example.text.words.encode()) for example in kept)
        return photos * 3 * int(self.track.backbone.image_size) ** 2 + text_bytes
