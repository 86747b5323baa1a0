"""The one runner: train a task, fit its keys, evaluate every task so far, write the folder."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from torch import Tensor

from benchmark.data.dataset import Dataset
from benchmark.data.examples import TRAIN, Example, tower_input
from benchmark.engine.evaluation import Evaluator
from benchmark.engine.features import Features
from benchmark.engine.learner import Learner
from benchmark.engine.memo import Memo
from benchmark.engine.resume import ResumeState
from benchmark.engine.timing import Timing
from benchmark.engine.training import Trainer, epoch_groups
from benchmark.engine.unsaved_state import unsaved_digest
from benchmark.method import Expert, Method
from benchmark.routing import Router
from benchmark.runs.folder import RunFolder
from benchmark.runs.queries import query_files
from benchmark.runs.recall import RecallTables
from benchmark.runs.results import (
    Loss,
    Outcomes,
    Provenance,
    Results,
    encode_outcomes,
    outcomes_file,
)
from benchmark.settings import Modality
from benchmark.tracks.base import Track
from benchmark.utils import progress

_UNSAVED = "keeps state outside its `memory` and its experts' weights, which no run stores"


class Runner:
    """Walks the tasks. A *stage* is the training of one task and the evaluation after it.

    A stage is done once provenance.json says so. If the run stops before that, all that the stage
    wrote is written again.
    """

    def __init__(
        self,
        learner: Learner,
        track: Track,
        dataset: Dataset,
        features: Features,
        folder: RunFolder,
        timing: Timing,
    ) -> None:
        self.learner = learner
        self.track = track
        self.dataset = dataset
        self.features = features
        self.folder = folder
        self.timing = timing
        self.resume_state = ResumeState(folder.path)
        self.settings = track.settings
        self.evaluators = [
            Evaluator(
                track, split, [dataset.splits[split].get(t, []) for t in dataset.tasks], features
            )
            for split in dataset.test_splits
        ]
        task_of = {
            (evaluator.split, direction): evaluator.true_task[modality].numpy()
            for evaluator in self.evaluators
            for modality, direction in track.directions.items()
        }
        self.tables = RecallTables(dataset.tasks, task_of)
        self.losses: list[Loss] = []
        self.memo = Memo({})

    @property
    def method(self) -> Method:
        return self.learner.method

    @property
    def routers(self) -> Mapping[Modality, Router]:
        return self.learner.routers

    def run(self, provenance: Provenance, trained: Results | None) -> None:
        """`trained` is a finished run whose weights are taken instead of training again."""
        self._restore(provenance)
        if not provenance.stages_done:
            self._describe(provenance)
        interrupted = self._resume(provenance.stages_done)
        if trained:
            self._take_records(trained)

        remaining = range(provenance.stages_done, len(self.dataset.tasks))
        trains = self.method.trains and not trained
        work = sum(self._work(stage, trains) for stage in remaining)
        with progress.bar("Whole run", work) as advance:
            for stage in remaining:
                expert = self._begin(stage, provenance)
                if trained:
                    self.learner.load(trained.folder, stage, expert, with_keys=False)
                elif expert and trains and self._examples(stage):
                    self._train(stage, expert, interrupted, advance)
                interrupted = None  # It belonged to the first of the remaining stages.
                self._end(stage, expert)
                provenance.unsaved_state = self.unsaved_state_digest()
                self._evaluate(stage)
                advance(self._work(stage, training=False))
                self._finish(stage, provenance)
        self.resume_state.clear()

    def _take_records(self, trained: Results) -> None:
        """The losses and the training time belong to the weights."""
        progress.note(f"Taking the trained weights of {trained.folder}.")
        self.losses = trained.losses()
        phases = trained.timing()
        if "train" in phases and "train" not in self.timing.phases:
            self.timing.carry_over({"train": phases["train"]})

    def _begin(self, stage: int, provenance: Provenance) -> Expert | None:
        task = self.dataset.tasks[stage]
        expert = self.learner.begin(task)
        if expert and self.method.trains:
            count = sum(p.numel() for p in expert.parameters() if p.requires_grad)
            provenance.trained_parameters[task] = count
        return expert

    def _end(self, stage: int, expert: Expert | None) -> None:
        """Freeze what the task learned, fit its routing keys, and store both."""
        self.learner.freeze(expert)
        if self.method.trains:
            for modality, keys in self._fit_keys(stage).items():
                self.routers[modality].keys.append(keys)
            self.learner.save(self.folder.path, stage, expert)

    def unsaved_state_digest(self) -> str:
        """Of what the method holds outside its `memory` and weights, which a resume would lose."""
        return unsaved_digest(self.method)

    def _restore(self, provenance: Provenance) -> None:
        """Take the method through the finished stages, or undo them if it loses state that way."""
        self.learner.restore(self.folder.path, self.dataset.tasks[: provenance.stages_done])
        if provenance.stages_done and provenance.unsaved_state != self.unsaved_state_digest():
            progress.note(f"{self.method.label} {_UNSAVED}, so the run starts again from task 1.")
            self.learner = self.learner.afresh()
            self.resume_state.clear()
            provenance.stages_done = 0

    def _examples(self, stage: int) -> list[Example]:
        """What a stage trains on."""
        tasks = self.dataset.tasks[stage : stage + 1]
        if self.settings.train.all_tasks:
            tasks = [] if stage else self.dataset.tasks
        return [example for task in tasks for example in self.dataset.splits[TRAIN][task]]

    def _work(self, stage: int, training: bool) -> int:
        """In forward passes, roughly; it only feeds the estimate of the time remaining."""
        task = self.dataset.tasks[stage]
        sizes = {split: len(tasks.get(task, ())) for split, tasks in self.dataset.splits.items()}
        training_size = sizes.pop(TRAIN, 0)
        passes = 2 * sum(sizes.values())  # A test query is encoded without and with its expert.
        if self.routers:
            passes += training_size
        if training:  # A backward pass costs about as much as a forward one.
            samples = len(epoch_groups(self._examples(stage), self.settings.train.one_text))
            passes += 2 * self.settings.epochs * samples
        return passes

    def _describe(self, provenance: Provenance) -> None:
        """Write the files that say which run this is."""
        self.folder.write_provenance(provenance)
        self.folder.write_config(self.settings)
        queries = {
            (evaluator.split, direction): evaluator.queries[modality]
            for evaluator in self.evaluators
            for modality, direction in self.track.directions.items()
        }
        for name, content in query_files(queries):
            self.folder.write(name, content)

    def _resume(self, stage: int) -> dict[str, Any] | None:
        """Take up the records and remembered outputs. Returns the stage's training, if begun."""
        before = self.resume_state.load(f"before-{stage}")
        during = self.resume_state.load(f"during-{stage}")
        if stage:
            self.tables.add_stored(Results(self.folder.path))
        if before:
            self.memo = Memo(before["memo"])
            for modality, router in self.routers.items():
                router.sums = before["sums"][modality]
        elif stage:  # The working state is gone: the rest of the folder has to do.
            for earlier in range(stage):
                self._fit_keys(earlier)  # The keys are stored. This rebuilds the routers' sums.
            written = Results(self.folder.path)
            before = {"losses": written.losses(), "timing": written.timing()}
        latest = during or before
        if latest:
            self.losses = latest["losses"]
            self.timing.carry_over(latest["timing"])
            epochs = during["epochs"] if during else 0
            progress.note(f"Resuming at task {stage + 1}, after {epochs} of its epochs.")
        return during or None

    def _save_for_resume(self, name: str, **state: Any) -> None:
        records = {"losses": self.losses, "timing": self.timing.phases}
        self.resume_state.save(name, records | state)

    def trainer(self, stage: int, expert: Expert) -> Trainer:
        examples = self._examples(stage)
        features = {}
        if expert.reads_features:
            with self.timing.measure("keys", 0):
                features = {
                    m: self.features.for_examples(TRAIN, m, examples) for m in self.track.directions
                }
        extra_losses = partial(self.method.extra_losses, self.dataset.tasks[stage])
        return Trainer(self.track, expert, extra_losses, examples, features)

    def _train(
        self,
        stage: int,
        expert: Expert,
        interrupted: dict[str, Any] | None,
        advance_run: Callable[[float], None],
    ) -> None:
        task = self.dataset.tasks[stage]
        epochs = self.settings.epochs
        trainer = self.trainer(stage, expert)
        if interrupted and interrupted["unsaved_state"] != self.unsaved_state_digest():
            progress.note(f"{self.method.label} {_UNSAVED}, so this task starts again.")
            self.losses = [loss for loss in self.losses if loss[0] != stage]
            interrupted = None
        if interrupted:
            trainer.restore(interrupted["trainer"])
            self.learner.set_memory(interrupted["memory"])
        remaining = range(interrupted["epochs"] if interrupted else 0, epochs)
        total = len(remaining) * trainer.samples_per_epoch
        with progress.bar(f"Training {task}", total) as advance:

            def advance_both(samples: float) -> None:
                advance(samples)
                advance_run(2 * samples)

            for epoch in remaining:
                with self.timing.measure("train", trainer.samples_per_epoch):
                    losses = trainer.run_epoch(epoch, advance_both)
                self.losses += [(stage, task, epoch, name, mean) for name, mean in losses.items()]
                self._save_for_resume(
                    f"during-{stage}",
                    epochs=epoch + 1,
                    trainer=trainer.state(),
                    memory=self.learner.memory,
                    unsaved_state=self.unsaved_state_digest(),
                )

    def _fit_keys(self, stage: int) -> dict[Modality, Tensor]:
        keys = {}
        expert = self.method.expert(self.dataset.tasks[stage])
        for modality, router in self.routers.items():
            towers = self.track.routed_by(modality)
            distinct = {}  # An image with five captions counts once.
            for example in self._examples(stage):
                distinct[tuple(tower_input(example, tower)[0] for tower in towers)] = example
            features = partial(self.features.for_examples, TRAIN, examples=list(distinct.values()))
            with self.timing.measure("keys", len(distinct)):
                keys[modality] = router.fit(self.track.router_input(modality, features), expert)
        return keys

    def _evaluate(self, stage: int) -> None:
        experts = [self.method.expert(task) for task in self.dataset.tasks[: stage + 1]]
        outcomes: Outcomes = {}
        for evaluator in self.evaluators:
            found = evaluator.evaluate(experts, self.routers, self.memo, self.timing)
            outcomes |= {f"{evaluator.split}/{name}": rows.numpy() for name, rows in found.items()}
        self.folder.write(outcomes_file(stage), encode_outcomes(outcomes))
        self.tables.add_stage(outcomes)

    def _finish(self, stage: int, provenance: Provenance) -> None:
        """Write the tables, and then mark the stage as done."""
        folder = self.folder
        tasks = self.dataset.tasks
        folder.write_tables(self.tables)
        folder.write_csv("losses.csv", self.losses)
        self.timing.add_the_rest("write", 1)
        timing_rows = [(phase, *spent) for phase, spent in self.timing.phases.items()]
        folder.write_csv("timing.csv", timing_rows)
        if stage + 1 < len(tasks):
            sums = {modality: router.sums for modality, router in self.routers.items()}
            self._save_for_resume(f"before-{stage + 1}", memo=self.memo.state, sums=sums)
        else:
            provenance.finished_at = datetime.now(UTC)
        provenance.stages_done = stage + 1
        folder.write_provenance(provenance)
        self.resume_state.drop(f"before-{stage}")
        self.resume_state.drop(f"during-{stage}")
        scores = [
            f"{r.split} {r.direction} {r.final:.1f}" for r in self.tables.summary() if r.k == 1
        ]
        progress.note(
            f"Task {stage + 1}/{len(tasks)}, {tasks[stage]}. R@1 so far: {', '.join(scores) or '-'}"
        )
