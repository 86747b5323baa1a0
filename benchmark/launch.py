"""From settings to a finished run: check everything that can be checked, then start the runner."""

import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
import torch

from benchmark import catalog, progress
from benchmark.backbones.base import Backbone
from benchmark.data.dataset import Dataset, load_dataset
from benchmark.errors import BenchmarkError
from benchmark.features import Features
from benchmark.method import Expert, Method, Setup
from benchmark.relations import related_tasks
from benchmark.runner import Runner
from benchmark.runs.folder import RunFolder
from benchmark.runs.identity import code_digest, customised, environment, folder_name, identify
from benchmark.runs.results import Provenance, Results
from benchmark.runtime import Runtime
from benchmark.settings import RUNS, Settings
from benchmark.storage import Cache, digest, source_digest
from benchmark.timing import Timing
from benchmark.tracks import TRACKS


def run(settings: Settings, parent: Path = RUNS) -> Results:
    """Run, resume, or find already finished: in `settings.out`, or else below `parent`."""
    started = time.perf_counter()
    runtime = Runtime(settings.device, settings.precision, settings.workers)
    settings = msgspec.structs.replace(settings, precision=runtime.precision)
    cache, method_class = Cache(settings.cache), catalog.method_class(settings.method)
    dataset = load_dataset(settings, cache, for_training=method_class.trains)
    dataset.require_sound(for_training=method_class.trains)
    backbone_class = catalog.backbone_class(settings.backbone)
    files = backbone_class.locate(settings)

    weights = weights_digest(files, cache)
    digests = {f"{split} data": value for split, value in dataset.digests().items()}
    digests["weights"] = weights
    digests["method source"] = source_digest(catalog.method_sources(method_class))
    identity = identify(settings, digests) | {"task order": dataset.tasks}
    folder = RunFolder(Path(settings.out or parent / folder_name(settings, identity)), identity)
    if (stored := folder.stored()) and stored.environments[-1]["code_digest"] != code_digest():
        progress.note(f"The benchmark's own code has changed since it wrote {folder.path}.")
    if stored and stored.finished:
        progress.note("This run is already finished.")
        folder.restore_tables()
        return Results(folder.path)

    with progress.bar("Loading the backbone", None):
        backbone = backbone_class(settings, files, runtime)
    method = build_method(settings, backbone, dataset.all_tasks)
    if sample := method_class(method.options, method.setup).new_expert():
        backbone.check_fits(sample)
    provenance = _provenance(settings, method, backbone, dataset, sample, identity)
    timing = Timing()
    timing.add("setup", 1, time.perf_counter() - started)
    features = Features(backbone, dataset.splits, weights, cache)
    with folder.locked():
        runner = Runner(method, TRACKS[settings.track](backbone), dataset, features, folder, timing)
        if stored := folder.stored():
            stored.environments += [
                e for e in provenance.environments if e not in stored.environments
            ]
        try:
            runner.run(stored or provenance)
        except torch.OutOfMemoryError as error:
            advice = "Repeat the command with a smaller --eval.batch_size."
            raise BenchmarkError(f"The GPU ran out of memory in evaluation. {advice}") from error
    return Results(folder.path)


def weights_digest(files: Sequence[Path], cache: Cache) -> str:
    return digest([cache.file_digest(path) for path in files])


def build_method(settings: Settings, backbone: Backbone, tasks: Sequence[str]) -> Method:
    method_class = catalog.method_class(settings.method)
    setup = Setup(
        widths={modality: tower.width for modality, tower in backbone.towers.items()},
        layers=backbone.layers,
        slots=settings.prompts.slots,
        depth=settings.prompts.depth,
        related=related_tasks(tasks, settings.dataset.related, backbone),
    )
    method: Method = method_class(msgspec.convert(settings.options, method_class.Options), setup)
    return method


def _provenance(
    settings: Settings,
    method: Method,
    backbone: Backbone,
    dataset: Dataset,
    sample: Expert | None,
    identity: dict[str, object],
) -> Provenance:
    room = backbone.text.room(backbone.inserted("text", sample))
    cut = {
        split: sum(
            backbone.text.is_longer(e.text.words, room) for group in tasks.values() for e in group
        )
        for split, tasks in dataset.splits.items()
    }
    for split, count in cut.items():
        if count:
            progress.note(f"Cut {count} {split} texts to {backbone.label}'s {room} tokens.")
    for what, count in dataset.left_out.items():
        progress.note(f"Left out {count} {what}.")
    return Provenance(
        label=method.label if method.trains else f"{backbone.label} {method.label}",
        suite=Path(settings.suite).stem,
        recipe=settings.recipe,
        backbone=backbone.label,
        generated_data=dataset.generated,
        tasks=dataset.tasks,
        left_out=dict(dataset.left_out),
        texts_cut=cut,
        identity=identity,
        customised=customised(settings),
        environments=[environment(backbone.runtime.describe())],
    )
