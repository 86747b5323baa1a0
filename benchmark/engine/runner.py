"""The one runner: train a task, fit its keys, evaluate every task so far, write the folder."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from benchmark.data.dataset import Dataset
from benchmark.data.examples import TRAIN
from benchmark.engine.batches import epoch_groups
from benchmark.engine.features import Features
from benchmark.engine.learner import Learner
from benchmark.engine.resume import ResumeState
from benchmark.engine.run_data import RunData
from benchmark.engine.task_training import TaskTraining
from benchmark.engine.task_weights import drop_tasks_before
from benchmark.engine.testing import Testing
from benchmark.engine.timing import Timing
from benchmark.engine.unsaved_state import unsaved_digest
from benchmark.engine.watching import Watcher, watching
from benchmark.method import Expert, Method
from benchmark.routing import Router
from benchmark.runs.folder import RunFolder
from benchmark.runs.queries import query_files
from benchmark.runs.results import (
    Loss,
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
        data: RunData,
        features_of: Callable[[Dataset], Features],
        folder: RunFolder,
        timing: Timing,
    ) -> None:
        self.learner = learner
        self.track = track
        self.dataset = data.tasks
        self.folder = folder
        self.timing = timing
        self.resume_state = ResumeState(folder.path)
        self.settings = track.settings
        self.training = TaskTraining(track, data, features_of, timing)
        self.schedule = self.training.schedule
        self.testing = Testing(track, data, features_of)
        self.tables = self.testing.empty_tables()
        self.losses: list[Loss] = []
        self.watcher = Watcher()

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
        watched = watching(self.settings.log, self.folder.path, provenance.identity)
        with watched as self.watcher, progress.bar("Whole run", work) as advance:
            for stage in remaining:
                expert = self._begin(stage, provenance)
                if trained:
                    self.learner.load(trained.folder, stage, expert, with_keys=False)
                elif expert and trains and self._has_work(stage, expert):
                    self._train(stage, expert, interrupted, advance)
                interrupted = None  # It belonged to the first of the remaining stages.
                self._end(stage, expert)
                provenance.unsaved_state = self.unsaved_state_digest()
                provenance.kept_bytes = self.learner.kept_bytes() + self.training.kept_bytes(stage)
                self._evaluate(stage)
                advance(self._work(stage, training=False))
                self._finish(stage, provenance)
        self.resume_state.clear()

    def _has_work(self, stage: int, expert: Expert) -> bool:
        is_trainable = any(parameter.requires_grad for parameter in expert.parameters())
        return is_trainable and bool(self.schedule.own_examples(stage))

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
            provenance.trained_parameters[task] = expert.count_trained()
        return expert

    def _end(self, stage: int, expert: Expert | None) -> None:
        """Freeze what the task learned, fit its routing keys, and store both."""
        self.learner.freeze(expert)
        if self.method.trains:
            for modality, keys in self.training.fit_keys(self.learner, stage).items():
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

    def _work(self, stage: int, training: bool) -> int:
        """In forward passes, roughly; it only feeds the estimate of the time remaining."""
        task = self.dataset.tasks[stage]
        sizes = {split: len(tasks.get(task, ())) for split, tasks in self.dataset.splits.items()}
        training_size = sizes.pop(TRAIN, 0)
        passes = 2 * sum(sizes.values())  # A test query is encoded without and with its expert.
        if self.routers:
            passes += training_size
        if training:  # A backward pass costs about as much as a forward one.
            samples = len(
                epoch_groups(self.schedule.own_examples(stage), self.settings.train.one_text)
            )
            passes += 2 * self.settings.epochs * samples
        return passes

    def _describe(self, provenance: Provenance) -> None:
        """Write the files that say which run this is."""
        self.folder.write_provenance(provenance)
        self.folder.write_config(self.settings)
        for name, content in query_files(self.testing.queries()):
            self.folder.write(name, content)

    def _resume(self, stage: int) -> dict[str, Any] | None:
        """Take up the records and remembered outputs. Returns the stage's training, if begun."""
        before = self.resume_state.load(f"before-{stage}")
        during = self.resume_state.load(f"during-{stage}")
        if stage:
            self.tables.add_stored(Results(self.folder.path))
        if before:
            self.testing.restore(before)
            for modality, router in self.routers.items():
                router.sums = before["sums"][modality]
        elif stage:  # The working state is gone: the rest of the folder has to do.
            for earlier in range(stage):
                # The keys are stored. This rebuilds the routers' sums.
                self.training.fit_keys(self.learner, earlier)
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

    def _train(
        self,
        stage: int,
        expert: Expert,
        interrupted: dict[str, Any] | None,
        advance_run: Callable[[float], None],
    ) -> None:
        task = self.dataset.tasks[stage]
        epochs = self.settings.epochs
        trainer = self.training.begin(self.method, stage, expert)
        samples_per_epoch = trainer.batches.samples_per_epoch
        if self.settings.log:
            before = self.training.steps_before(stage)
            trainer.on_step = lambda done, losses: self.watcher.step(before + done, losses)
        if interrupted and interrupted["unsaved_state"] != self.unsaved_state_digest():
            progress.note(f"{self.method.label} {_UNSAVED}, so this task starts again.")
            self.losses = [loss for loss in self.losses if loss[0] != stage]
            interrupted = None
        if interrupted:
            trainer.restore(interrupted["trainer"])
            self.learner.set_memory(interrupted["memory"])
        remaining = range(interrupted["epochs"] if interrupted else 0, epochs)
        total = len(remaining) * samples_per_epoch
        with progress.bar(f"Training {task}", total) as advance:

            def advance_both(samples: float) -> None:
                advance(samples)
                advance_run(2 * samples)

            for epoch in remaining:
                with self.timing.measure("train", samples_per_epoch):
                    losses = trainer.run_epoch(epoch, advance_both)
                self.watcher.flush()
                self.losses += [(stage, task, epoch, name, mean) for name, mean in losses.items()]
                if not self.learner.keeps_last_task_only(expert):
                    self._save_for_resume(
                        f"during-{stage}",
                        epochs=epoch + 1,
                        trainer=trainer.state(),
                        memory=self.learner.memory,
                        unsaved_state=self.unsaved_state_digest(),
                    )
        del trainer  # Its optimiser can be twice the size of the backbone.
        self.training.end(self.method, stage, expert)

    def _evaluate(self, stage: int) -> None:
        outcomes = self.testing.evaluate(self.learner, stage, self.timing)
        self.folder.write(outcomes_file(stage), encode_outcomes(outcomes))
        for name, content in self.testing.found_thumbnails(outcomes):
            self.folder.write(name, content)
        self.tables.add_stage(outcomes)

    def _finish(self, stage: int, provenance: Provenance) -> None:
        """Write the tables, and then mark the stage as done."""
        folder = self.folder
        tasks = self.dataset.tasks
        folder.write_tables(self.tables)
        summary = self.tables.summary()
        self.watcher.stage(stage, summary)
        folder.write_csv("losses.csv", self.losses)
        self.timing.add_the_rest("write", 1)
        timing_rows = [(phase, *spent) for phase, spent in self.timing.phases.items()]
        folder.write_csv("timing.csv", timing_rows)
        if stage + 1 < len(tasks):
            sums = {modality: router.sums for modality, router in self.routers.items()}
            self._save_for_resume(f"before-{stage + 1}", sums=sums, **self.testing.state())
        else:
            provenance.finished_at = datetime.now(UTC)
        provenance.stages_done = stage + 1
        folder.write_provenance(provenance)
        if self.learner.keeps_last_task_only(self.method.experts[tasks[stage]]):
            drop_tasks_before(folder.path, stage)
        self.resume_state.drop(f"before-{stage}")
        self.resume_state.drop(f"during-{stage}")
        scores = [f"{r.split} {r.direction} {r.final:.1f}" for r in summary if r.k == 1]
        progress.note(
            f"Task {stage + 1}/{len(tasks)}, {tasks[stage]}. R@1 so far: {', '.join(scores) or '-'}"
        )
