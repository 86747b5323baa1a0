"""What every method must do. Each check returns its fault and how to mend it, or None."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmark.config.method_source import describe_error
from benchmark.config.resolve import resolve
from benchmark.engine.launch import Launch
from benchmark.engine.memo import Memo
from benchmark.engine.resume import ResumeState
from benchmark.engine.runner import Runner
from benchmark.engine.timing import Timing
from benchmark.errors import BenchmarkError, first_few
from benchmark.method import Expert
from benchmark.utils import progress
from benchmark.verification.miniatures import MINIATURES

_LAYERS = 12  # as in every default backbone
_SMALL = {
    "device": "cpu",
    "precision": "fp32",
    "model.image_size": None,
    "dataset.test_cap": 4,
    "dataset.train_cap": 8,
    "epochs": 2,
}
_ROUNDING = 1e-3


class Finding(NamedTuple):
    track: str
    promise: str
    fault: str | None


class _Trial:
    """Short runs of the method on one track."""

    def __init__(self, flags: Mapping[str, Any], folder: Path) -> None:
        self.flags = {**flags, "cache": str(folder / "cache")}
        self.folder = folder

    def _launch(self, name: str) -> Launch:
        return Launch(resolve(self.flags | {"out": str(self.folder / name)}, shared=True))

    def _run(self, name: str) -> Runner:
        launch = self._launch(name)
        launch.run()
        return launch.runner

    @cached_property
    def trained(self) -> Runner:
        return self._run("first")

    def runs(self) -> str | None:
        assert self.trained
        return None

    def frozen(self) -> str | None:
        loaded = self._launch("new").runner.track.backbone.model
        used = self.trained.track.backbone.model
        pairs = zip(loaded.named_parameters(), used.parameters(), strict=True)
        changed = [name for (name, a), b in pairs if b.requires_grad or not a.equal(b)]
        if changed:
            return f"These weights changed: {first_few(changed, 3)}. Train only the expert's own."
        return None

    def gradients(self) -> str | None:
        runner = self._launch("new").runner
        first, second = runner.dataset.tasks
        runner.learner.freeze(runner.learner.begin(first))
        expert = runner.learner.begin(second)
        if not (expert and runner.method.trains):
            return None
        trainer = runner.trainer(0 if runner.settings.train.all_tasks else 1, expert)
        trainer.run_epoch(0, lambda _: None)  # A factor that starts at zero hides its partner's.
        trainer.gradients(trainer.batch(range(4), 0))
        trained = {name: p for name, p in expert.named_parameters() if p.requires_grad}
        idle = [name for name, p in trained.items() if p.grad is None or not p.grad.any()]
        if idle:
            return (
                f"No loss reaches {first_few(idle, 3)}. Look for an unused parameter, `.detach()`, "
                "`.data`, or a tensor that is computed once in `__init__`."
            )
        return None

    def reloads(self) -> str | None:
        trained = self.trained
        learner = trained.learner.afresh()
        if trained.method.trains:
            learner.seed += 1  # The same seed would draw an unsaved tensor again.
        learner.restore(trained.folder.path, trained.dataset.tasks)
        method = learner.method
        for task in trained.dataset.tasks:
            before, after = (self._outputs(m.expert(task), 8) for m in (trained.method, method))
            if not _agree(before, after):
                return (
                    "A reloaded expert answers differently. Hold every tensor that it reads as a "
                    "parameter or with `register_buffer`, and draw no random numbers in evaluation."
                )
        return None

    def batch_free(self) -> str | None:
        expert = self.trained.method.expert(self.trained.dataset.tasks[-1])
        if not _agree(self._outputs(expert, 8), self._outputs(expert, 1)):
            return (
                "A query alone gets another answer than in a batch. Look for a mean, a vote or a "
                "normalisation over the batch's axis, or for random numbers in evaluation."
            )
        return None

    @cached_property
    def is_repeatable(self) -> bool:
        return _learned(self.trained) == _learned(self._run("second"))

    def repeats(self) -> str | None:
        if not self.is_repeatable:
            return (
                "Two runs of one seed learned different weights. Draw random numbers from torch, "
                "which the runner seeds, and keep no state outside the method's instance."
            )
        return None

    def resumes(self) -> str | None:
        if not self.is_repeatable:  # Then no comparison says anything about resuming.
            return None
        # The run is stopped each time that it has saved its state: after every epoch and task.
        while True:
            launch = self._launch("resumed")
            runner = launch.runner
            runner.resume_state = _StoppingState(launch.folder.path)
            # With a constant digest, the runner does not start over when state is lost.
            runner.unsaved_state_digest = str  # type: ignore[method-assign]
            with contextlib.suppress(_Stopped):
                launch.run()
                break
        if _learned(runner) != _learned(self.trained):
            return (
                "A run that was stopped and resumed learned other weights. Keep what outlives a "
                "step or a task in `self.memory`, or in an expert's buffers."
            )
        return None

    def remembered(self) -> str | None:
        if self.batch_free():  # Then fresh outputs differ for that reason alone.
            return None
        runner = self.trained
        (evaluator,) = runner.evaluators
        experts = [runner.method.expert(task) for task in runner.dataset.tasks]
        fresh = evaluator.evaluate(experts, runner.routers, Memo({}), Timing())
        again = evaluator.evaluate(experts, runner.routers, runner.memo, Timing())
        scores = [name for name in fresh if name.endswith("/score")]
        if not _agree([fresh[name] for name in scores], [again[name] for name in scores]):
            return (
                "An expert's answers changed while its weights and attributes did not. Look for a "
                "global, a class attribute or a closure that it reads, and make that a buffer."
            )
        return None

    def _outputs(self, expert: Expert | None, size: int) -> list[Tensor]:
        """For each modality, eight test queries in batches of `size`."""
        (evaluator,) = self.trained.evaluators
        batches = torch.arange(8).split(size)
        return [
            torch.cat([evaluator.compute(modality, expert, rows.tolist()) for rows in batches])
            for modality in evaluator.queries
        ]


class _Stopped(Exception):
    pass


class _StoppingState(ResumeState):
    def save(self, name: str, state: Any) -> None:
        super().save(name, state)
        if name.startswith("during"):
            raise _Stopped

    def drop(self, name: str) -> None:
        """It is called once a task is recorded as done."""
        raise _Stopped


def _learned(runner: Runner) -> list[bytes]:
    return [path.read_bytes() for path in sorted(runner.folder.path.glob("weights/*"))]


def _agree(first: list[Tensor], second: list[Tensor]) -> bool:
    """Each column is sorted, since boxes of nearly equal score may swap places."""
    pairs = zip(first, second, strict=True)
    ordered = ((a.sort(1).values, b.sort(1).values) if a.ndim > 2 else (a, b) for a, b in pairs)
    return all(a.allclose(b, atol=_ROUNDING) for a, b in ordered)


_PROMISES: dict[str, Callable[[_Trial], str | None]] = {
    "it runs through two tasks": _Trial.runs,
    "the backbone stays frozen": _Trial.frozen,
    "gradients arrive": _Trial.gradients,
    "save and load agree": _Trial.reloads,
    "results do not depend on the batch": _Trial.batch_free,
    "a seed repeats": _Trial.repeats,
    "a resumed run equals an uninterrupted one": _Trial.resumes,
    "remembered outputs equal fresh ones": _Trial.remembered,
}


def findings(flags: Mapping[str, Any]) -> Iterator[Finding]:
    """`flags` name the method and any of its settings."""
    resolve(flags, shared=True)  # A mistyped setting is the user's mistake, not the method's fault.
    for track, (suite, save) in MINIATURES.items():
        with tempfile.TemporaryDirectory() as folder:
            weights = str(save(Path(folder), _LAYERS))
            trial = _Trial({**flags, **_SMALL, "suite": suite, "weights": weights}, Path(folder))
            for promise, check in _PROMISES.items():
                try:
                    with progress.without_notes():
                        fault = check(trial)
                except Exception as error:
                    fault = (
                        str(error) if isinstance(error, BenchmarkError) else describe_error(error)
                    )
                yield Finding(track, promise, fault)
                if fault and check is _Trial.runs:
                    break
