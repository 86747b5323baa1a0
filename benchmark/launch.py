"""From settings to a finished run: check everything that can be checked, then start the runner."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import get_type_hints

import msgspec
import torch

from benchmark import catalog, progress
from benchmark.backbones.base import Backbone
from benchmark.backbones.weights import hub_revision
from benchmark.data.examples import TRAIN
from benchmark.data.loading import load_dataset
from benchmark.errors import BenchmarkError, some
from benchmark.features import Features
from benchmark.ignored import ignored_settings
from benchmark.learner import Learner
from benchmark.method import Expert, Method, Setup
from benchmark.method_source import method_class, method_digest
from benchmark.relations import related_tasks
from benchmark.runner import Runner
from benchmark.runs import reuse
from benchmark.runs.folder import RunFolder
from benchmark.runs.identity import (
    by_this_code,
    code_digest,
    customised,
    environment,
    folder_name,
    from_suite_file,
    identify,
)
from benchmark.runs.results import ONE_PHOTO, Provenance, Results
from benchmark.runtime import Runtime
from benchmark.settings import RUNS, Settings
from benchmark.storage import Cache, digest
from benchmark.timing import Timing
from benchmark.tracks import TRACKS


def run(settings: Settings) -> Results:
    """Run, resume, or find that this code has finished it."""
    launch = Launch(settings)
    launch.pass_over_old_results()
    return launch.run()


class Launch:
    """Knows which run this is. The model is loaded only if there is work left."""

    def __init__(self, settings: Settings, parent: Path = RUNS) -> None:
        self.timing = Timing()
        self.runtime = Runtime(settings.device, settings.precision, settings.workers)
        self.settings = msgspec.structs.replace(settings, precision=self.runtime.precision)
        self.cache, method = Cache(settings.cache), method_class(settings.method)
        self.method_class = method
        self.dataset = load_dataset(self.settings, self.cache, for_training=method.trains)
        self.dataset.require_sound(for_training=method.trains)
        self.untrainable_tasks = self._untrainable_tasks()
        self.files = catalog.backbone_class(settings.backbone).locate(self.settings)

        digests = {f"{split} data": value for split, value in self.dataset.digests().items()}
        digests["weights"] = self.weights = weights_digest(self.files, self.cache)
        digests["method source"] = method_digest(method)
        identity = identify(self.settings, digests) | {"task order": self.dataset.tasks}
        self.folder = RunFolder(
            Path(settings.out or parent / folder_name(settings, identity)), identity
        )

    def _untrainable_tasks(self) -> list[str]:
        """Retrieval learns by contrast between the photos of a batch, and so needs two."""
        settings = self.settings
        if settings.track != "retrieval" or not self.method_class.trains:
            return []
        if settings.batch_size == 1:
            raise BenchmarkError(
                "Retrieval learns by contrast within a batch, so --batch_size 1 trains nothing. "
                "To save memory, give --train.micro_batch 1."
            )
        training = self.dataset.splits[TRAIN]
        single = [
            task
            for task in self.dataset.tasks
            if len({example.picture.digest for example in training[task]}) == 1
        ]
        if settings.train.all_tasks and len(self.dataset.tasks) > 1:
            return []
        if single == self.dataset.tasks:
            raise BenchmarkError("Every task has one training photo, so retrieval learns nothing.")
        return single

    @cached_property
    def runner(self) -> Runner:
        settings = self.settings
        with progress.bar("Loading the backbone", None):
            backbone = catalog.backbone_class(settings.backbone)(settings, self.files, self.runtime)
        return Runner(
            build_learner(self.method_class, settings, backbone, self.dataset.all_tasks),
            TRACKS[settings.track](backbone),
            self.dataset,
            Features(backbone, self.dataset.splits, self.weights, self.cache),
            self.folder,
            self.timing,
        )

    def pass_over_old_results(self) -> None:
        """What other code finished must not pass for this code's answer."""
        path, stored = self.folder.path, self.folder.stored()
        if not stored or not stored.finished or by_this_code(stored):
            return
        old = f"{path} was finished by another version of the benchmark's code"
        if self.settings.out:
            raise BenchmarkError(f"{old}. Choose another --out.")
        progress.note(f"{old}, so this run gets a folder of its own.")
        own = path.with_name(f"{path.name}.{code_digest()[:6]}")
        self.folder = RunFolder(own, self.folder.identity)

    def run(self) -> Results:
        folder, stored = self.folder, self.folder.stored()
        if stored and not by_this_code(stored):
            progress.note(f"The benchmark's own code has changed since it wrote {folder.path}.")
        if stored and stored.finished:
            progress.note("This run is already finished.")
            folder.restore_tables()
            return Results(folder.path)
        trained, provenance = self._trained_run(stored), self._provenance(self._sample_expert())
        if trained:
            provenance.weights_from = str(trained.folder.absolute())
            provenance.environments[:0] = trained.provenance.environments
        self.timing.add_the_rest("setup", 1)
        with folder.locked():
            if stored := folder.stored():
                earlier = [e for e in stored.environments if e not in provenance.environments]
                stored.environments = earlier + provenance.environments
            try:
                self.runner.run(stored or provenance, trained)
            except torch.OutOfMemoryError as error:
                advice = "Repeat the command with a smaller --eval.batch_size."
                raise BenchmarkError(
                    f"The GPU ran out of memory in evaluation. {advice}"
                ) from error
        return Results(folder.path)

    def _trained_run(self, stored: Provenance | None) -> Results | None:
        """A run that has begun goes on as it began: by training, or with another's weights."""
        settings, folder = self.settings, self.folder
        if stored and not stored.weights_from:
            if settings.trained:
                progress.note(f"{folder.path} has begun its own training, so --trained is unused.")
            return None
        if named := settings.trained or (stored.weights_from if stored else None):
            return reuse.named_run(Path(named), folder.identity)
        return None if settings.out else reuse.sibling_run(folder.path, folder.identity)

    def _sample_expert(self) -> Expert | None:
        """One that is thrown away, to refuse what cannot work before anything is written."""
        method, routers = self.runner.method, self.runner.routers
        if sample := self.runner.learner.afresh().begin(self.dataset.tasks[0]):
            self.runner.track.backbone.check_fits(sample)
            if method.trains and not any(p.requires_grad for p in sample.parameters()):
                raise BenchmarkError("An expert needs parameters that require a gradient.")
        for modality, router in routers.items():
            if router.needs_expert_keys and not (sample and modality in sample.routing_keys()):
                raise BenchmarkError(
                    f"--router {self.settings.router} needs trained keys. {method.label} has none."
                )
            if router.needs_expert_keys and self.settings.route_by != "image":
                raise BenchmarkError("Trained keys match images only. Leave out --route_by.")
        return sample

    def _provenance(self, sample: Expert | None) -> Provenance:
        settings, dataset = self.settings, self.dataset
        method, backbone = self.runner.method, self.runner.track.backbone
        room = backbone.text.room(backbone.inserted("text", sample))
        cut = {
            split: sum(
                backbone.text.is_longer(e.text.words, room) for own in tasks.values() for e in own
            )
            for split, tasks in dataset.splits.items()
        }
        for split, count in cut.items():
            if count:
                progress.note(f"Cut {count} {split} texts to {backbone.label}'s {room} tokens.")
        for what, count in dataset.left_out.items():
            progress.note(f"Left out {count} {what}.")
        privilege = "not continual" if settings.train.all_tasks and method.trains else None
        if any(router.given_true_task for router in self.runner.routers.values()):
            privilege = "given the true task"
        label = method.label if method.trains or sample else f"{backbone.label} {method.label}"
        if self.untrainable_tasks:
            progress.note(f"{ONE_PHOTO}: {some(self.untrainable_tasks)}.")
        return Provenance(
            label=f"{label}, {privilege}" if privilege else label,
            privilege=privilege,
            suite=Path(settings.suite).stem,
            recipe=settings.recipe,
            backbone=backbone.label,
            generated_data=dataset.generated,
            tasks=dataset.tasks,
            left_out=dict(dataset.left_out),
            texts_cut=cut,
            identity=self.folder.identity,
            customised=customised(settings),
            from_suite_file=from_suite_file(settings),
            ignored=list(ignored_settings(settings, self.method_class)),
            untrainable_tasks=self.untrainable_tasks,
            weights_revision=hub_revision(self.files[0]),
            environments=[environment(self.runtime.describe())],
        )


def weights_digest(files: Sequence[Path], cache: Cache) -> str:
    return digest([cache.file_digest(path) for path in files])


def build_method(
    kind: type[Method], settings: Settings, backbone: Backbone, tasks: Sequence[str]
) -> Method:
    if settings.train.all_tasks and kind.is_routed():
        raise BenchmarkError(f"--train.all_tasks needs one expert; {kind.label} has one a task.")
    track = TRACKS[settings.track]
    setup = Setup(
        widths={modality: tower.width for modality, tower in backbone.towers.items()},
        layers=backbone.layers,
        slots=settings.prompts.slots,
        depth=settings.prompts.depth,
        related=related_tasks(tasks, settings.dataset.related, backbone),
        feature_widths={m: backbone.feature_widths[m] for m in track.directions},
        projections={name: (w.shape[1], w.shape[0]) for name, w in backbone.projections.items()},
        layer_of=backbone.layer_of,
        has_boxes=track.has_boxes,
    )
    # One by one, since msgspec leaves a cache on a class, which would change a notebook's digest.
    types = get_type_hints(kind.Options)
    options = {name: msgspec.convert(v, types[name]) for name, v in settings.options.items()}
    return kind(kind.Options(**options), setup)


def build_learner(
    kind: type[Method], settings: Settings, backbone: Backbone, tasks: Sequence[str]
) -> Learner:
    method = build_method(kind, settings, backbone, tasks)
    modalities = TRACKS[settings.track].directions if method.is_routed() else {}
    routers = {m: catalog.router_class(settings.router)(m, settings.seed) for m in modalities}
    return Learner(method, routers, settings.seed, backbone.runtime.device)
