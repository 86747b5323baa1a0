"""From settings to a finished run: check everything that can be checked, then start the runner."""

from functools import cached_property, partial
from pathlib import Path

import msgspec
import torch

from benchmark.backbones.base import Backbone
from benchmark.backbones.fit import check_fits
from benchmark.compute.runtime import Runtime
from benchmark.config.classes import backbone_class, method_class
from benchmark.config.ignored import ignored_settings
from benchmark.data.dataset import Dataset
from benchmark.data.examples import TRAIN
from benchmark.engine.building import build_learner, weights_digest
from benchmark.engine.features import Features
from benchmark.engine.provenance import new_provenance
from benchmark.engine.run_data import RunData
from benchmark.engine.runner import Runner
from benchmark.engine.timing import Timing
from benchmark.engine.watching import require_tool
from benchmark.errors import BenchmarkError, MissingSiteError
from benchmark.method import Expert
from benchmark.runs import reuse
from benchmark.runs.folder import RunFolder
from benchmark.runs.identity import (
    by_this_code,
    code_digest,
    identify,
    run_name,
    source_digests,
)
from benchmark.runs.results import Provenance, Results
from benchmark.settings import RUNS, Settings
from benchmark.tracks import TRACKS
from benchmark.utils import progress
from benchmark.utils.storage import Cache


def run(settings: Settings) -> Results:
    """Run, resume, or find that this code has finished it."""
    launch = Launch(settings)
    launch.pass_over_old_results()
    return launch.run()


def _features(backbone: Backbone, weights: str, cache: Cache, dataset: Dataset) -> Features:
    return Features(backbone, dataset.splits, weights, cache)


class Launch:
    """Knows which run this is. The model is loaded only if there is work left."""

    def __init__(self, settings: Settings, parent: Path = RUNS) -> None:
        require_tool(settings.log)
        self.timing = Timing()
        self.runtime = Runtime(settings.device, settings.precision, settings.workers)
        self.settings = msgspec.structs.replace(settings, precision=self.runtime.precision)
        self.cache = Cache(settings.cache)
        method = method_class(settings.method)
        self.method_class = method
        self.data = RunData(self.settings, self.cache, for_training=method.trains)
        self.dataset = self.data.tasks
        self.untrainable_tasks = self._untrainable_tasks()
        self.files = backbone_class(settings.backbone).locate(self.settings)

        self.weights_digest = weights_digest(self.files, self.cache)
        digests = self.data.digests() | {"weights": self.weights_digest} | source_digests(settings)
        identity = identify(self.settings, digests) | {"task order": self.dataset.tasks}
        if settings.trained:
            option_defaults = msgspec.to_builtins(method.Options())
            identity = reuse.identity_for_weights(Path(settings.trained), identity, option_defaults)
        usual_path = parent / Path(settings.suite).stem / run_name(identity)
        path = Path(settings.out) if settings.out else usual_path
        self.folder = RunFolder(path, identity, ignored_settings(self.settings, method))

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
            backbone = backbone_class(settings.backbone)(settings, self.files, self.runtime)
        dataset = self.dataset
        learner = build_learner(
            self.method_class, settings, backbone, dataset.all_tasks, len(dataset.tasks)
        )

        features_of = partial(_features, backbone, self.weights_digest, self.cache)
        track = TRACKS[settings.track](backbone)
        return Runner(learner, track, self.data, features_of, self.folder, self.timing)

    def pass_over_old_results(self) -> None:
        """What other code finished must not pass for this code's answer."""
        path = self.folder.path
        stored = self.folder.stored()
        if not stored or not stored.finished or by_this_code(stored):
            return
        old = f"{path} was finished by another version of the benchmark's code"
        if self.settings.out:
            raise BenchmarkError(f"{old}. Choose another --out.")
        progress.note(f"{old}, so this run gets a folder of its own.")
        new_path = path.with_name(f"{path.name}.{code_digest()[:6]}")
        self.folder = RunFolder(new_path, self.folder.identity, self.folder.ignored)

    def run(self) -> Results:
        folder = self.folder
        stored = self.folder.stored()
        if stored and not by_this_code(stored):
            progress.note(f"The benchmark's own code has changed since it wrote {folder.path}.")
        if stored and stored.finished:
            progress.note("This run is already finished.")
            folder.restore_tables()
            return Results(folder.path)
        trained = self._trained_run(stored)
        provenance = new_provenance(self.runner, self._sample_expert(), self.untrainable_tasks)
        if trained:
            provenance.weights_from = str(trained.folder.absolute())
            provenance.environments = trained.provenance.environments + provenance.environments
        self.timing.add_the_rest("setup", 1)
        with folder.locked():
            stored = folder.stored()  # Another process may have worked on it until just now.
            if stored:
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
        settings = self.settings
        folder = self.folder
        if stored and not stored.weights_from:
            if settings.trained:
                progress.note(f"{folder.path} has begun its own training, so --trained is unused.")
            return None
        named = settings.trained or (stored.weights_from if stored else None)
        if named:
            return reuse.named_run(Path(named), folder)
        return None if settings.out else reuse.sibling_run(folder)

    def _sample_expert(self) -> Expert | None:
        """One that is thrown away, to refuse what cannot work before anything is written."""
        method = self.runner.method
        routers = self.runner.routers
        backbone = self.runner.track.backbone
        try:
            sample = self.runner.learner.afresh().begin(self.dataset.tasks[0])
        except MissingSiteError as error:
            raise BenchmarkError(
                f"{method.label} cannot run on {backbone.label}: {error}."
            ) from error
        if sample:
            check_fits(backbone, sample)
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
