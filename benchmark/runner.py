"""The one runner: train a task, fit its keys, evaluate every task so far, write the folder."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmark import progress
from benchmark.data.dataset import Dataset
from benchmark.data.examples import TRAIN
from benchmark.evaluation import Evaluator
from benchmark.features import Features, item_of
from benchmark.memo import Memo, expert_digest
from benchmark.method import Expert, Method
from benchmark.routing import fit_keys
from benchmark.runs.folder import RunFolder
from benchmark.runs.learned import load_task, save_task
from benchmark.runs.queries import query_files
from benchmark.runs.results import Outcomes, Provenance, encode_outcomes, outcomes_file
from benchmark.runs.tables import summary_rows
from benchmark.settings import Modality
from benchmark.timing import Timing
from benchmark.tracks.base import Track
from benchmark.training import Trainer, derived_seed


class Runner:
    """A stage is done once provenance.json says so; all that it wrote before is written again."""

    def __init__(
        self,
        method: Method,
        track: Track,
        dataset: Dataset,
        features: Features,
        folder: RunFolder,
        timing: Timing,
    ) -> None:
        self.method, self.track, self.dataset = method, track, dataset
        self.features, self.folder, self.timing = features, folder, timing
        self.settings = track.settings
        self.evaluators = [
            Evaluator(
                track, split, [dataset.splits[split].get(t, []) for t in dataset.tasks], features
            )
            for split in dataset.test_splits
        ]
        self.keys: dict[Modality, list[Tensor]] = {}
        self.losses: list[tuple[int, str, int, str, float]] = []
        self.memo = Memo({})

    def run(self, provenance: Provenance) -> None:
        tasks, done = self.dataset.tasks, provenance.stages_done
        if not done:
            self._describe(provenance)
        for stage in range(done):
            self._reload(stage)
        interrupted = self._resume(done)
        with progress.bar("Whole run", sum(map(self._work, tasks[done:]))) as advance:
            for stage, task in list(enumerate(tasks))[done:]:
                if expert := self._begin(task):
                    self._train(stage, expert, interrupted if stage == done else None, advance)
                    self._fit_keys(stage, expert)
                    count = sum(parameter.numel() for parameter in expert.parameters())
                    provenance.trained_parameters[task] = count
                self._evaluate(stage)
                advance(self._work(task, training=False))
                self._finish(stage, provenance)
        self.folder.clear_resume()

    def _work(self, task: str, training: bool = True) -> int:
        """In forward passes, roughly; it only feeds the estimate of the time remaining."""
        sizes = {split: len(tasks.get(task, ())) for split, tasks in self.dataset.splits.items()}
        trained = sizes.pop(TRAIN, 0)
        return 2 * self.settings.epochs * trained * training + trained + 2 * sum(sizes.values())

    def _describe(self, provenance: Provenance) -> None:
        self.folder.write_provenance(provenance)
        self.folder.write_config(self.settings)
        queries = {
            (evaluator.split, direction): evaluator.queries[modality]
            for evaluator in self.evaluators
            for modality, direction in self.track.directions.items()
        }
        for name, content in query_files(queries):
            self.folder.write(name, content)

    def _begin(self, task: str) -> Expert | None:
        torch.manual_seed(derived_seed(self.settings.seed, task))
        expert = self.method.begin_task(task)
        return expert and expert.to(self.track.backbone.runtime.device)

    def _reload(self, stage: int) -> None:
        if expert := self._begin(self.dataset.tasks[stage]):
            self._add_keys(load_task(self.folder.path, stage, expert))

    def _add_keys(self, keys: dict[Modality, Tensor]) -> None:
        for modality, centres in keys.items():
            self.keys.setdefault(modality, []).append(centres)

    def _resume(self, stage: int) -> dict[str, Any] | None:
        """Take up the records and remembered outputs. Returns the stage's training, if begun."""
        before = self.folder.load_for_resume(f"before-{stage}")
        during = self.folder.load_for_resume(f"during-{stage}")
        if before:
            self.memo = Memo(before["memo"])
        if latest := during or before:
            self.losses = latest["losses"]
            for phase, (items, seconds) in latest["timing"].items():
                self.timing.add(phase, items, seconds)
            epochs = during["epochs"] if during else 0
            progress.note(f"Resuming at task {stage + 1}, after {epochs} of its epochs.")
        return during or None

    def _save_for_resume(self, name: str, **state: Any) -> None:
        records = {"losses": self.losses, "timing": self.timing.phases}
        self.folder.save_for_resume(name, records | state)

    def _train(
        self,
        stage: int,
        expert: Expert,
        interrupted: dict[str, Any] | None,
        advance_run: Callable[[float], None],
    ) -> None:
        task, epochs = self.dataset.tasks[stage], self.settings.epochs
        extra_losses = partial(self.method.extra_losses, task)
        trainer = Trainer(self.track, expert, extra_losses, self.dataset.splits[TRAIN][task])
        if interrupted:
            trainer.restore(interrupted["trainer"])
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
                self._save_for_resume(f"during-{stage}", epochs=epoch + 1, trainer=trainer.state())
        expert.zero_grad()
        expert.requires_grad_(False)

    def _fit_keys(self, stage: int, expert: Expert) -> None:
        examples = self.dataset.splits[TRAIN][self.dataset.tasks[stage]]
        keys = {}
        for modality in self.track.directions:
            distinct = list({item_of(e, modality)[0]: e for e in examples}.values())
            with self.timing.measure("keys", len(distinct)):
                keys[modality] = fit_keys(self.features.of(TRAIN, modality, distinct))
        self._add_keys(keys)
        save_task(self.folder.path, stage, expert, keys)

    def _evaluate(self, stage: int) -> None:
        experts = [self.method.expert(task) for task in self.dataset.tasks[: stage + 1]]
        self.memo.keep_only({expert_digest(expert) for expert in experts})
        outcomes: Outcomes = {}
        for evaluator in self.evaluators:
            found = evaluator.evaluate(experts, self.keys, self.memo, self.timing)
            outcomes |= {f"{evaluator.split}/{name}": rows.numpy() for name, rows in found.items()}
        self.folder.write(outcomes_file(stage), encode_outcomes(outcomes))

    def _finish(self, stage: int, provenance: Provenance) -> None:
        folder, tasks = self.folder, self.dataset.tasks
        results = folder.write_tables(stage + 1)
        timing = [(phase, *spent) for phase, spent in self.timing.phases.items()]
        folder.write_csv("timing.csv", ("phase", "items", "seconds"), timing)
        folder.write_csv("losses.csv", ("stage", "task", "epoch", "loss", "value"), self.losses)
        if stage + 1 < len(tasks):
            self._save_for_resume(f"before-{stage + 1}", memo=self.memo.state)
        provenance.stages_done = stage + 1
        folder.write_provenance(provenance)
        folder.drop_from_resume(f"before-{stage}")
        folder.drop_from_resume(f"during-{stage}")
        scores = [
            f"{r.split} {r.direction} {r.final:.1f}" for r in summary_rows(results) if r.k == 1
        ]
        progress.note(
            f"Task {stage + 1}/{len(tasks)}, {tasks[stage]}. R@1 so far: {', '.join(scores) or '-'}"
        )
