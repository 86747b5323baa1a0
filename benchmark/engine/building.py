"""From settings and a loaded backbone to the method and routers that will learn on it."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_type_hints

import msgspec

from benchmark.backbones.base import Backbone
from benchmark.config import catalog
from benchmark.engine.learner import Learner
from benchmark.engine.relations import related_tasks
from benchmark.errors import BenchmarkError
from benchmark.method import Method, Setup
from benchmark.settings import Settings
from benchmark.tracks import TRACKS
from benchmark.utils.storage import Cache, digest


def weights_digest(files: Sequence[Path], cache: Cache) -> str:
    return digest([cache.file_digest(path) for path in files])


def build_method(
    method_type: type[Method], settings: Settings, backbone: Backbone, tasks: Sequence[str]
) -> Method:
    if settings.train.all_tasks and method_type.is_routed():
        raise BenchmarkError(
            f"--train.all_tasks needs one expert; {method_type.label} has one per task."
        )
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
    types = get_type_hints(method_type.Options)
    options = {name: msgspec.convert(v, types[name]) for name, v in settings.options.items()}
    return method_type(method_type.Options(**options), setup)


def build_learner(
    method_type: type[Method], settings: Settings, backbone: Backbone, tasks: Sequence[str]
) -> Learner:
    method = build_method(method_type, settings, backbone, tasks)
    routers = {}
    if method.is_routed():
        router_type = catalog.router_class(settings.router)
        for modality in TRACKS[settings.track].directions:
            routers[modality] = router_type(modality, settings.seed)
    return Learner(method, routers, settings.seed, backbone.runtime.device)
