"""What a new run records about itself: its label, its unusual settings, and what it left out."""

from pathlib import Path
from typing import Any

from benchmark.backbones.weights import hub_revision
from benchmark.config import catalog
from benchmark.config.resolve import resolve
from benchmark.engine.runner import Runner
from benchmark.errors import first_few
from benchmark.method import Expert
from benchmark.runs.identity import (
    environment,
    identifying_settings,
)
from benchmark.runs.results import (
    KEEPS_EXAMPLES,
    ONE_PHOTO,
    TRAINS_BACKBONE,
    USES_OTHER_DATA,
    Provenance,
)
from benchmark.settings import Settings
from benchmark.utils import progress

_PLAIN_SUITES = {"retrieval": "coco", "grounding": "refcoco"}  # They set nothing but their data.


def new_provenance(
    runner: Runner, sample: Expert | None, untrainable_tasks: list[str]
) -> Provenance:
    """Before the first task. `sample` is an expert like those that the run will train."""
    settings = runner.settings
    dataset = runner.dataset
    backbone = runner.track.backbone
    texts_cut = _count_cut_texts(runner, sample)
    for what, count in dataset.left_out.items():
        progress.note(f"Left out {count} {what}.")
    if untrainable_tasks:
        progress.note(f"{ONE_PHOTO}: {first_few(untrainable_tasks)}.")

    label = runner.method.label
    if not (runner.method.trains or sample):
        label = f"{backbone.label} {label}"
    privilege = _privilege(runner)
    return Provenance(
        label=f"{label}, {privilege}" if privilege else label,
        privilege=privilege,
        marks=_marks(settings, sample),
        suite=Path(settings.suite).stem,
        recipe=settings.recipe,
        backbone=backbone.label,
        generated_data=dataset.generated,
        tasks=dataset.tasks,
        left_out=dict(dataset.left_out),
        texts_cut=texts_cut,
        identity=runner.folder.identity,
        customised=customised(settings),
        from_suite_file=from_suite_file(settings),
        ignored=list(runner.folder.ignored),
        untrainable_tasks=untrainable_tasks,
        weights_revision=hub_revision(backbone.files[0]) if backbone.files else None,
        environments=[environment(backbone.runtime.describe())],
    )


def _count_cut_texts(runner: Runner, sample: Expert | None) -> dict[str, int]:
    """For each split, how many texts are longer than the model takes."""
    backbone = runner.track.backbone
    room = backbone.text.room(backbone.inserted("text", sample))
    counts = {}
    for split, tasks in runner.dataset.splits.items():
        texts = (example.text.words for examples in tasks.values() for example in examples)
        counts[split] = sum(backbone.text.is_longer(words, room) for words in texts)
        if counts[split]:
            progress.note(f"Cut {counts[split]} {split} texts to {backbone.label}'s {room} tokens.")
    return counts


def _privilege(runner: Runner) -> str | None:
    """How a control breaks the protocol."""
    if any(router.given_true_task for router in runner.routers.values()):
        return "given the true task"
    if runner.settings.train.all_tasks and runner.method.trains:
        return "not continual"
    return None


def _marks(settings: Settings, sample: Expert | None) -> list[str]:
    """What the run has at its disposal that the paper's methods do without."""
    applies = {
        TRAINS_BACKBONE: sample and sample.backbone_weights(),
        KEEPS_EXAMPLES: settings.train.replay and not settings.train.all_tasks,
        USES_OTHER_DATA: settings.train.reference,
    }
    return [mark for mark, is_true in applies.items() if is_true]


def customised(settings: Settings) -> list[str]:
    """The settings that are not what the method, backbone, suite and recipe would give."""
    usual = _usual(settings, settings.suite)
    chosen = identifying_settings(settings)
    return [name for name, value in chosen.items() if value != usual.get(name)]


def from_suite_file(settings: Settings) -> list[str]:
    """The settings that a suite file of the user's own changes, other than what its data is."""
    if settings.suite in catalog.entries("suite"):
        return []
    with_file = _usual(settings, settings.suite)
    without = _usual(settings, _PLAIN_SUITES[settings.track])
    changed = [name for name, value in with_file.items() if value != without.get(name)]
    return [name for name in changed if not name.startswith("dataset.")]


def _usual(settings: Settings, suite: str) -> dict[str, Any]:
    named = ("method", "backbone", "recipe", "precision", "seed", "order")
    flags = {name: getattr(settings, name) for name in named}
    return identifying_settings(resolve(flags | {"suite": suite}, shared=True))
