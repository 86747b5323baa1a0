"""What every method must do. Each check returns its fault and how to mend it, or None."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from benchmark.config import classes
from benchmark.config.backbone_defaults import backbone_defaults
from benchmark.config.resolve import resolve
from benchmark.config.user_code import describe_error
from benchmark.engine.launch import Launch
from benchmark.engine.memo import Memo
from benchmark.engine.query_set import Learned, QuerySet
from benchmark.engine.resume import ResumeState
from benchmark.engine.runner import Runner
from benchmark.engine.timing import Timing
from benchmark.errors import BenchmarkError, first_few
from benchmark.method import Expert
from benchmark.utils import progress
from benchmark.verification.miniatures import MINIATURES

_LAYERS = 12  # as in every default backbone
_SMALL = {
    "precision": "fp32",
    "dataset.test_cap": 4,
    "dataset.train_cap": 8,
    "epochs": 2,
}
_ROUNDING = 1e-3
_DRIFT = 0.05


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
        parameters = expert.named_parameters() if expert and runner.method.trains else ()
        trained = {name: p for name, p in parameters if p.requires_grad}
        if not (expert and trained):
            return None
        stage = 0 if runner.settings.train.all_tasks else 1
        trainer = runner.training.begin(runner.method, stage, expert)
        trainer.run_epoch(0, lambda _: None)  # A factor that starts at zero hides its partner's.
        trainer.gradients.compute(next(trainer.batches.load([range(4)], 0, expert)))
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
        return _learned_alike(self.trained, self._run("second"))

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
        if not _learned_alike(runner, self.trained):
            return (
                "A run that was stopped and resumed learned other weights. Keep what outlives a "
                "step or a task in `self.memory`, or in an expert's buffers."
            )
        return None

    def remembered(self) -> str | None:
        if self.batch_free():  # Then fresh outputs differ for that reason alone.
            return None
        runner = self.trained
        (evaluator,) = runner.testing.evaluators.values()
        experts = [runner.method.expert(task) for task in runner.dataset.tasks]
        fresh, again = (
            evaluator.evaluate(Learned(experts, runner.routers, memo), Timing())
            for memo in (Memo({}), runner.testing.memo)
        )
        scores = [name for name in fresh if name.endswith("/score")]
        if not _agree([fresh[name] for name in scores], [again[name] for name in scores]):
            return (
                "An expert's answers changed while its weights and attributes did not. Look for a "
                "global, a class attribute or a closure that it reads, and make that a buffer."
            )
        return None

    def routes_alone(self) -> str | None:
        runner = self.trained
        restored = runner.learner.afresh()
        restored.restore(runner.folder.path, runner.dataset.tasks)
        experts = [runner.method.expert(task) for task in runner.dataset.tasks]
        in_run = Learned(experts, runner.routers, Memo({}))
        reloaded = Learned(experts, restored.routers, Memo({}))
        for modality, router in runner.routers.items():
            if router.ignores_features:
                continue
            together = self._test_set.routes(modality, range(8), in_run)
            alone = [self._test_set.routes(modality, range(n, n + 1), reloaded) for n in range(8)]
            if not _agree([together], [torch.cat(alone)]):
                return (
                    "A query alone, with a reloaded router, gets another route. Let `route` read "
                    "only `self.keys` and each query's own feature."
                )
        return None

    @property
    def _test_set(self) -> QuerySet:
        (evaluator,) = self.trained.testing.evaluators.values()
        return evaluator.test_set

    def _outputs(self, expert: Expert | None, size: int) -> list[Tensor]:
        """For each modality, eight test queries in batches of `size`."""
        batches = torch.arange(8).split(size)
        return [
            torch.cat([self._test_set.compute(modality, expert, rows.tolist()) for rows in batches])
            for modality in self._test_set.queries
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


def _learned_alike(first: Runner, second: Runner) -> bool:
    """To the bit on a CPU. A GPU adds in an order of its own, and Adam amplifies that."""
    ours, theirs = (
        [load_file(path) for path in sorted(runner.folder.path.glob("weights/*"))]
        for runner in (first, second)
    )
    tolerance = 0.0 if first.learner.device.type == "cpu" else _DRIFT
    for one, other in zip(ours, theirs, strict=True):
        for name, tensor in one.items():
            if name not in other or tensor.shape != other[name].shape:
                return False
            difference = (tensor.double() - other[name].double()).norm()
            if difference > tolerance * max(1, tensor.double().norm()):
                return False
    return True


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
    "a query is routed alone": _Trial.routes_alone,
    "a seed repeats": _Trial.repeats,
    "a resumed run equals an uninterrupted one": _Trial.resumes,
    "remembered outputs equal fresh ones": _Trial.remembered,
}


def _models(flags: Mapping[str, Any], folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """For each track, the flags of its model: a miniature, unless the user names a backbone."""
    if "backbone" in flags:
        track = backbone_defaults(classes.locate("backbone", flags["backbone"], Path())).track
        yield track, {"suite": MINIATURES[track][0]}
        return
    if "weights" in flags:
        raise BenchmarkError("Name the --backbone that these --weights are for.")
    for track, (suite, save) in MINIATURES.items():
        (folder / track).mkdir()
        weights = str(save(folder / track, _LAYERS))
        yield track, {"suite": suite, "weights": weights, "model.image_size": None}


def findings(flags: Mapping[str, Any]) -> Iterator[Finding]:
    """`flags` name the method and any of its settings."""
    with tempfile.TemporaryDirectory() as folder:
        for track, model in _models(flags, Path(folder)):
            chosen = {"device": "cpu", **flags, **_SMALL, **model}
            resolve(chosen, shared=True)  # A mistyped setting is no fault of the method.
            yield from _findings_of(_Trial(chosen, Path(folder, f"{track}-runs")), track)


def _findings_of(trial: _Trial, track: str) -> Iterator[Finding]:
    for promise, check in _PROMISES.items():
        try:
            with progress.without_notes():
                fault = check(trial)
        except Exception as error:
            fault = str(error) if isinstance(error, BenchmarkError) else describe_error(error)
        yield Finding(track, promise, fault)
        if fault and check is _Trial.runs:
            break
