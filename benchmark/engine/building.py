"""From settings and a loaded backbone to the method and routers that will learn on it."""

from collections.abc import Sequence
from pathlib import Path

from benchmark.backbones.base import Backbone
from benchmark.backbones.pretrained import pretrained_weights
from benchmark.config.classes import router_class
from benchmark.config.options import typed_options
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
    method_type: type[Method],
    settings: Settings,
    backbone: Backbone,
    all_tasks: Sequence[str],
    task_count: int,
) -> Method:
    """`all_tasks` are those of the data, of which the run has `task_count`."""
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
        related=related_tasks(all_tasks, settings.dataset.related, backbone),
        feature_widths={m: backbone.feature_widths[m] for m in track.directions},
        projections={name: (w.shape[1], w.shape[0]) for name, w in backbone.projections.items()},
        layer_of=backbone.layer_of,
        has_boxes=track.has_boxes,
        sites=backbone.sites,
        task_count=task_count,
        # Not a `partial`, whose backbone would be copied with an expert that holds the setup.
        pretrained_weights=lambda: pretrained_weights(backbone),
    )
    return method_type(typed_options(method_type, settings.options), setup)


def build_learner(
    method_type: type[Method],
    settings: Settings,
    backbone: Backbone,
    all_tasks: Sequence[str],
    task_count: int,
) -> Learner:
    method = build_method(method_type, settings, backbone, all_tasks, task_count)
    routers = {}
    if method.is_routed():
        router_type = router_class(settings.router)
        options = typed_options(router_type, settings.router_options)
        for modality in TRACKS[settings.track].directions:
            routers[modality] = router_type(modality, settings.seed, options)
    return Learner(method, routers, settings.seed, backbone.runtime.device)
