"""The one runner: train a task, fit its keys, evaluate every task so far, write the folder."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from benchmark import progress
from benchmark.data.dataset import Dataset
from benchmark.data.examples import TRAIN, Example
from benchmark.evaluation import Evaluator
from benchmark.features import Features, item_of
from benchmark.memo import Memo, expert_digest
from benchmark.method import Expert, Method
from benchmark.routing import Router
from benchmark.runs.folder import RunFolder
from benchmark.runs.learned import begin_seeded, load_task, restore, save_task
from benchmark.runs.queries import query_files
from benchmark.runs.results import Outcomes, Provenance, Results, encode_outcomes, outcomes_file
from benchmark.runs.resume import ResumeState
from benchmark.runs.tables import summary_rows
from benchmark.settings import Modality
from benchmark.timing import Timing
from benchmark.tracks.base import Track
from benchmark.training import Trainer, epoch_choices

Loss = tuple[int, str, int, str, float]  # stage, task, epoch, name, value


def _losses_of(run: Results) -> list[Loss]:
    """Of its finished stages."""
    return [
        (stage, run.tasks[stage], int(row["epoch"]), row["loss"], float(row["value"]))
        for row in run.rows("losses.csv")
        if (stage := int(row["stage"])) < len(run.tasks)
    ]


def _timing_of(run: Results) -> dict[str, tuple[int, float]]:
    return {r["phase"]: (int(r["items"]), float(r["seconds"])) for r in run.rows("timing.csv")}


class Runner:
    """A stage is done once provenance.json says so; all that it wrote before is written again."""

    def __init__(
        self,
        method: Method,
        routers: dict[Modality, Router],
        track: Track,
        dataset: Dataset,
        features: Features,
        folder: RunFolder,
    ) -> None:
        self.method, self.routers, self.track = method, routers, track
        self.dataset, self.features, self.folder = dataset, features, folder
        self.timing, self.saved = Timing(), ResumeState(folder.path)
        self.settings, self.device = track.settings, track.backbone.runtime.device
        self.evaluators = [
            Evaluator(
                track, split, [dataset.splits[split].get(t, []) for t in dataset.tasks], features
            )
            for split in dataset.test_splits
        ]
        self.losses: list[Loss] = []
        self.memo = Memo({})

    def run(self, provenance: Provenance, trained: Results | None) -> None:
        """`trained` is a finished run whose weights are taken instead of training again."""
        tasks, done = self.dataset.tasks, provenance.stages_done
        if not done:
            self._describe(provenance)
        restore(
            self.folder.path,
            tasks[:done],
            self.method,
            self.routers,
            self.settings.seed,
            self.device,
        )
        interrupted = self._resume(done)
        if trained:
            progress.note(f"Taking the trained weights of {trained.folder}.")
            self.losses = _losses_of(trained)
            self.timing.phases |= {p: s for p, s in _timing_of(trained).items() if p == "train"}
        trains = self.method.trains and not trained
        work = sum(self._work(stage, trains) for stage in range(done, len(tasks)))
        with progress.bar("Whole run", work) as advance:
            for stage, task in list(enumerate(tasks))[done:]:
                if expert := self.begin(task):
                    if trained:
                        load_task(trained.folder, stage, expert)
                    elif self._examples(stage):
                        self._train(stage, expert, interrupted if stage == done else None, advance)
                    count = sum(parameter.numel() for parameter in expert.parameters())
                    provenance.trained_parameters[task] = count
                if self.method.trains:
                    for modality, keys in self._fit_keys(stage).items():
                        self.routers[modality].keys.append(keys)
                    save_task(self.folder.path, stage, expert, self.routers)
                self._evaluate(stage)
                advance(self._work(stage, training=False))
                self._finish(stage, provenance)
        self.saved.clear()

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
        keys = sizes.pop(TRAIN, 0) * bool(self.routers)
        examples = self._examples(stage) if training else []
        trained = len(epoch_choices(examples, self.settings.train.one_text))
        return 2 * self.settings.epochs * trained + keys + 2 * sum(sizes.values())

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

    def begin(self, task: str) -> Expert | None:
        return begin_seeded(self.method, task, self.settings.seed, self.device)

    def _resume(self, stage: int) -> dict[str, Any] | None:
        """Take up the records and remembered outputs. Returns the stage's training, if begun."""
        before = self.saved.load(f"before-{stage}")
        during = self.saved.load(f"during-{stage}")
        if before:
            self.memo = Memo(before["memo"])
            for modality, router in self.routers.items():
                router.sums = before["sums"][modality]
        elif stage:  # The working state is gone: the rest of the folder has to do.
            for earlier in range(stage):
                self._fit_keys(earlier)
            written = Results(self.folder.path)
            before = {"losses": _losses_of(written), "timing": _timing_of(written)}
        if latest := during or before:
            self.losses = latest["losses"]
            for phase, (items, seconds) in latest["timing"].items():
                self.timing.add(phase, items, seconds)
            epochs = during["epochs"] if during else 0
            progress.note(f"Resuming at task {stage + 1}, after {epochs} of its epochs.")
        return during or None

    def _save_for_resume(self, name: str, **state: Any) -> None:
        records = {"losses": self.losses, "timing": self.timing.phases}
        self.saved.save(name, records | state)

    def trainer(self, stage: int, expert: Expert) -> Trainer:
        examples, features = self._examples(stage), {}
        if expert.reads_features:
            with self.timing.measure("keys", 0):
                features = {m: self.features.of(TRAIN, m, examples) for m in self.track.directions}
        extra_losses = partial(self.method.extra_losses, self.dataset.tasks[stage])
        return Trainer(self.track, expert, extra_losses, examples, features)

    def _train(
        self,
        stage: int,
        expert: Expert,
        interrupted: dict[str, Any] | None,
        advance_run: Callable[[float], None],
    ) -> None:
        task, epochs = self.dataset.tasks[stage], self.settings.epochs
        trainer = self.trainer(stage, expert)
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
        expert.eval().requires_grad_(False)

    def _fit_keys(self, stage: int) -> dict[Modality, Tensor]:
        keys, expert = {}, self.method.expert(self.dataset.tasks[stage])
        for modality, router in self.routers.items():
            seen = self.track.routed_by(modality)
            distinct = {tuple(item_of(e, m)[0] for m in seen): e for e in self._examples(stage)}
            features = partial(self.features.of, TRAIN, examples=list(distinct.values()))
            with self.timing.measure("keys", len(distinct)):
                keys[modality] = router.fit(self.track.router_input(modality, features), expert)
        return keys

    def _evaluate(self, stage: int) -> None:
        experts = [self.method.expert(task) for task in self.dataset.tasks[: stage + 1]]
        self.memo.keep_only({expert_digest(expert) for expert in experts})
        outcomes: Outcomes = {}
        for evaluator in self.evaluators:
            found = evaluator.evaluate(experts, self.routers, self.memo, self.timing)
            outcomes |= {f"{evaluator.split}/{name}": rows.numpy() for name, rows in found.items()}
        self.folder.write(outcomes_file(stage), encode_outcomes(outcomes))

    def _finish(self, stage: int, provenance: Provenance) -> None:
        folder, tasks = self.folder, self.dataset.tasks
        results = folder.write_tables(stage + 1)
        timing = [(phase, *spent) for phase, spent in self.timing.phases.items()]
        folder.write_csv("timing.csv", ("phase", "items", "seconds"), timing)
        folder.write_csv("losses.csv", ("stage", "task", "epoch", "loss", "value"), self.losses)
        if stage + 1 < len(tasks):
            sums = {modality: router.sums for modality, router in self.routers.items()}
            self._save_for_resume(f"before-{stage + 1}", memo=self.memo.state, sums=sums)
        provenance.stages_done = stage + 1
        folder.write_provenance(provenance)
        self.saved.drop(f"before-{stage}")
        self.saved.drop(f"during-{stage}")
        scores = [
            f"{r.split} {r.direction} {r.final:.1f}" for r in summary_rows(results) if r.k == 1
        ]
        progress.note(
            f"Task {stage + 1}/{len(tasks)}, {tasks[stage]}. R@1 so far: {', '.join(scores) or '-'}"
        )
