"""A stored run's backbone, experts and routers, loaded again."""

from pathlib import Path
from typing import Any

from benchmark.compute.runtime import Runtime
from benchmark.config import classes
from benchmark.config.layer import Layer
from benchmark.config.resolve import resolve
from benchmark.config.yaml_files import plain_key
from benchmark.engine.building import build_learner, weights_digest
from benchmark.errors import BenchmarkError, first_few
from benchmark.runs.identity import source_digests
from benchmark.runs.results import CONFIG, Results
from benchmark.settings import Settings
from benchmark.tracks import TRACKS
from benchmark.utils import progress
from benchmark.utils.storage import Cache

# Any other key of a config.yaml could be a condition or a spelling that names code.
SETTINGS = Settings.__struct_fields__
FLAGS = (*classes.KINDS, "weights", "model.tokenizer", "device", "precision", "cache")


def _trusted_names(flags: dict[str, Any], results: Results) -> dict[str, str]:
    """A run is data, so it never chooses what outside code is loaded."""
    names = {}
    for kind in classes.KINDS:
        name = results.provenance.identity[kind]
        if classes.is_built_in(kind, name):
            names[kind] = name
        elif kind in flags:
            names[kind] = classes.locate(kind, str(flags[kind]), Path())
        else:
            raise BenchmarkError(
                f"This run's {kind}, {name}, is not built in. Give it with --{kind}."
            )
    return names


def _stored_settings(results: Results, flags: dict[str, Any]) -> Settings:
    fixed = [name for name in flags if plain_key(name) not in FLAGS]
    for kind in ("router", "backbone"):
        stored = results.provenance.identity[kind]
        if classes.is_built_in(kind, stored) and flags.get(kind, stored) != stored:
            fixed.append(kind)
    if fixed:
        raise BenchmarkError(f"The run fixes --{fixed[0]}. You can give {', '.join(FLAGS)}.")
    names = _trusted_names(flags, results)
    config = Layer.read(results.folder / CONFIG)
    # The run's own suite file may be gone, and its config overrides any other suite's settings.
    replaced = {"suite": "demo"} | names
    if results.provenance.identity["precision"] != "fp32":  # This machine may lack its 16-bit type.
        replaced["precision"] = "auto"
    content = {name: value for name, value in config.content.items() if name in SETTINGS}
    config = config._replace(content=content | replaced)
    return resolve({"dataset.related": []} | flags | names, config, shared=True)


class StoredRun:
    def __init__(self, folder: Path, flags: dict[str, Any]) -> None:
        results = Results(folder)
        if results.provenance.imported or not results.tasks:
            raise BenchmarkError(f"{folder} holds no learned task to predict with.")
        has_weights = (folder / "weights").is_dir() or not results.provenance.trained_parameters
        if results.is_pack or not has_weights:
            raise BenchmarkError(f"{folder} was kept without its weights, so it cannot predict.")
        identity = results.provenance.identity
        settings = _stored_settings(results, flags)
        self.settings = settings
        self.tasks = results.tasks
        self.cache = Cache(settings.cache)

        backbone_type = classes.backbone_class(settings.backbone)
        files = backbone_type.locate(settings)
        if weights_digest(files, self.cache) != identity["digest.weights"]:
            raise BenchmarkError(
                f"{first_few(files[:1])} is not the backbone that {folder} was trained on."
            )
        backbone = backbone_type(settings, files, Runtime(settings.device, settings.precision))
        self.track = TRACKS[settings.track](backbone)

        for name, now in source_digests(settings).items():
            if now != identity.get(f"digest.{name}"):
                kind = name.removesuffix(" source")
                progress.note(f"The {kind}'s code has changed since it wrote {folder}.")
        method_type = classes.method_class(settings.method)
        planned = len(results.provenance.tasks)
        self.learner = build_learner(method_type, settings, backbone, self.tasks, planned)
        self.learner.restore(folder, self.tasks)
