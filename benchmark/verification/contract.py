"""What every method must do. Each check returns its fault and how to mend it, or None."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmark import progress
from benchmark.errors import BenchmarkError, some
from benchmark.launch import Launch
from benchmark.method import Expert
from benchmark.method_source import described
from benchmark.resolve import resolve
from benchmark.runner import Runner
from benchmark.runs.learned import restore
from benchmark.verification.miniatures import MINIATURES

_LAYERS = 12  # as in every default backbone
_SMALL = {"device": "cpu", "precision": "fp32", "model.image_size": None, "dataset.test_cap": 4}
_ROUNDING = 1e-3


class Finding(NamedTuple):
    track: str
    promise: str
    fault: str | None


class _Trial:
    """Short runs of the method on one track."""

    def __init__(self, flags: Mapping[str, Any], folder: Path) -> None:
        self.flags, self.folder = {**flags, "cache": str(folder / "cache")}, folder

    def _launch(self, name: str) -> Launch:
        return Launch(resolve(self.flags | {"out": str(self.folder / name)}))

    def _run(self, name: str) -> Runner:
        (launch := self._launch(name)).run()
        return launch.runner

    @cached_property
    def trained(self) -> Runner:
        return self._run("first")

    def runs(self) -> str | None:
        assert self.trained
        return None

    def frozen(self) -> str | None:
        loaded, used = (r.track.backbone.model for r in (self._launch("new").runner, self.trained))
        pairs = zip(loaded.named_parameters(), used.parameters(), strict=True)
        if changed := [name for (name, a), b in pairs if b.requires_grad or not a.equal(b)]:
            return f"These weights changed: {some(changed, 3)}. Train only the expert's own."
        return None

    def gradients(self) -> str | None:
        runner = self._launch("new").runner
        if not (expert := [runner.begin(task) for task in runner.dataset.tasks][-1]):
            return None
        trainer = runner.trainer(0 if runner.settings.train.all_tasks else 1, expert)
        trainer.run_epoch(0, lambda _: None)  # A factor that starts at zero hides its partner's.
        trainer.gradients(trainer.batch(range(4), 0))
        if idle := [n for n, p in expert.named_parameters() if p.grad is None or not p.grad.any()]:
            return (
                f"No loss reaches {some(idle, 3)}. Look for an unused parameter, `.detach()`, "
                "`.data`, or a tensor that is computed once in `__init__`."
            )
        return None

    def reloads(self) -> str | None:
        trained, method = self.trained, self._launch("new").runner.method
        seed = trained.settings.seed + 1  # The same seed would draw an unsaved tensor again.
        restore(trained.folder.path, trained.dataset.tasks, method, {}, seed, trained.device)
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

    def repeats(self) -> str | None:
        first, second = (
            [path.read_bytes() for path in sorted(runner.folder.path.glob("weights/*"))]
            for runner in (self.trained, self._run("second"))
        )
        if first != second:
            return (
                "Two runs of one seed learned different weights. Draw random numbers from torch, "
                "which the runner seeds, and keep no state outside the method's instance."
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
}


def findings(flags: Mapping[str, Any]) -> Iterator[Finding]:
    """`flags` name the method and any of its settings."""
    resolve(flags)  # A mistyped setting is the user's mistake, not the method's fault.
    for track, (suite, save) in MINIATURES.items():
        with tempfile.TemporaryDirectory() as folder:
            weights = str(save(Path(folder), _LAYERS))
            trial = _Trial({**flags, **_SMALL, "suite": suite, "weights": weights}, Path(folder))
            for promise, check in _PROMISES.items():
                try:
                    with progress.quiet():
                        fault = check(trial)
                except Exception as error:
                    fault = str(error) if isinstance(error, BenchmarkError) else described(error)
                yield Finding(track, promise, fault)
                if fault and check is _Trial.runs:
                    break
