"""From settings to a finished run: check everything that can be checked, then start the runner."""

import time
from pathlib import Path

import msgspec

from benchmark import catalog, progress
from benchmark.backbones.base import Backbone
from benchmark.data.dataset import Dataset, load_dataset
from benchmark.features import Features
from benchmark.method import Expert, Method, Setup
from benchmark.relations import related_tasks
from benchmark.runner import Runner
from benchmark.runs.folder import RunFolder
from benchmark.runs.identity import default_folder, environment, identify
from benchmark.runs.results import Provenance, Results
from benchmark.runtime import Runtime
from benchmark.settings import Settings
from benchmark.storage import Cache, digest, source_digest
from benchmark.timing import Timing
from benchmark.tracks import TRACKS


def run(settings: Settings) -> Results:
    """Run, resume, or find already finished."""
    started = time.perf_counter()
    runtime = Runtime(settings.device, settings.precision, settings.workers)
    settings = msgspec.structs.replace(settings, precision=runtime.precision)
    cache, method_class = Cache(settings.cache), catalog.method_class(settings.method)
    dataset = load_dataset(settings, cache, for_training=method_class.trains)
    dataset.require_sound(for_training=method_class.trains)
    backbone_class = catalog.backbone_class(settings.backbone)
    files = backbone_class.locate(settings)

    weights = digest([cache.file_digest(path) for path in files])
    digests = {f"{split} data": value for split, value in dataset.digests().items()}
    digests["weights"] = weights
    digests["method source"] = source_digest(catalog.method_sources(method_class))
    identity = identify(settings, digests) | {"task order": dataset.tasks}
    folder = RunFolder(Path(settings.out or default_folder(settings, identity)), identity)
    if (stored := folder.stored()) and stored.finished:
        progress.note("This run is already finished.")
        return Results(folder.path)

    with progress.bar("Loading the backbone", None):
        backbone = backbone_class(settings, files, runtime)
    method = build_method(settings, backbone, dataset)
    if sample := method_class(method.options, method.setup).new_expert():
        backbone.check_fits(sample)
    provenance = _provenance(settings, method, backbone, dataset, sample, identity)
    timing = Timing()
    timing.add("setup", 1, time.perf_counter() - started)
    features = Features(backbone, dataset.splits, weights, cache)
    with folder.locked():
        runner = Runner(method, TRACKS[settings.track](backbone), dataset, features, folder, timing)
        runner.run(folder.stored() or provenance)
    return Results(folder.path)


def build_method(settings: Settings, backbone: Backbone, dataset: Dataset) -> Method:
    method_class = catalog.method_class(settings.method)
    setup = Setup(
        widths={modality: tower.width for modality, tower in backbone.towers.items()},
        layers=backbone.layers,
        slots=settings.prompts.slots,
        depth=settings.prompts.depth,
        related=related_tasks(dataset.all_tasks, settings.dataset.related, backbone),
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
        environment=environment(backbone.runtime.describe()),
    )
