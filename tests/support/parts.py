"""A run's parts, put together as `launch.run` does, for tests that look between them."""

from dataclasses import dataclass

import torch

from benchmark.backbones.encoding import encode_all
from benchmark.compute.runtime import Runtime
from benchmark.config import catalog
from benchmark.config.classes import backbone_class, method_class
from benchmark.config.resolve import resolve
from benchmark.data.examples import tower_input
from benchmark.data.loading import load_dataset
from benchmark.engine.batches import Batches
from benchmark.engine.building import build_method
from benchmark.engine.features import Features
from benchmark.engine.task_data import OwnData
from benchmark.engine.training import Trainer
from benchmark.tracks import TRACKS
from benchmark.utils.storage import Cache

MINIATURE_BACKBONES = ("owlvit", "siglip", "clip")
BACKBONES = (*MINIATURE_BACKBONES, "glip")
PAPER_METHODS = ("s_prompts", "maple", "lpi_m", "lpi_p")
TRAINED_METHODS = tuple(name for name in catalog.entries("method") if method_class(name).trains)
WITHOUT_DEPTH = tuple(
    name
    for name in catalog.entries("method")
    if {"prompts", "prompts.depth"} & {*method_class(name).ignores}
)


@dataclass
class Parts:
    settings: object
    backbone: object
    track: object
    dataset: object
    method: object

    def begin(self, task=None):
        torch.manual_seed(0)
        self.task = task or self.dataset.tasks[0]
        expert = self.method.begin_task(self.task)
        return expert and expert.to(self.backbone.runtime.device)

    def examples(self, split="train"):
        return self.dataset.splits[split][self.dataset.tasks[0]]

    def trainer(self, expert):
        self.method.during_task.clear()
        with torch.no_grad():
            self.method.before_training(self.task, self.data())
        examples = self.dataset.splits["train"][self.task]
        batches = Batches(self.track, examples, self.features(expert, examples))
        return Trainer(self.method, self.task, expert, batches)

    def data(self):
        features = Features(self.backbone, self.dataset.splits, self.settings.weights, self.cache)
        examples = self.dataset.splits["train"][self.task]
        return OwnData(self.track, self.method, self.task, examples, features)

    def learn(self, task):
        """A task from its beginning to its end, for one epoch."""
        expert = self.begin(task)
        self.trainer(expert).run_epoch(0, lambda _: None)
        self.end()
        return expert

    @torch.no_grad()
    def end(self):
        self.method.experts[self.task].eval()
        self.method.after_training(self.task, self.data())

    @property
    def cache(self):
        return Cache(self.settings.cache)

    def features(self, expert, examples):
        return {
            m: encode_all(self.backbone, m, [tower_input(e, m)[1] for e in examples], None)
            for m in self.track.directions
            if expert and expert.reads_features
        }

    def batch(self, expert, count):
        examples = self.examples()[:count]
        return self.batch_of(expert, examples)

    def batch_of(self, expert, examples):
        batches = Batches(self.track, examples, self.features(expert, examples))
        return self.backbone.runtime.upload(batches.batch(range(len(examples)), 0, expert))


_loaded = {}


def build(flags):
    """The last model is reused where only settings that it reads on every call differ."""
    settings = resolve(flags)
    key = (settings.backbone, settings.weights, settings.model, settings.device, settings.precision)
    key += (settings.compile, settings.prompts.quiet)
    if key not in _loaded:
        _loaded.clear()
        kind = backbone_class(settings.backbone)
        _loaded[key] = kind(
            settings, kind.locate(settings), Runtime(settings.device, settings.precision)
        )
    backbone = _loaded[key]
    backbone.settings = settings
    dataset = load_dataset(settings, Cache(settings.cache), for_training=True)
    track = TRACKS[settings.track](backbone)
    return Parts(
        settings,
        backbone,
        track,
        dataset,
        build_method(
            method_class(settings.method), settings, backbone, dataset.all_tasks, len(dataset.tasks)
        ),
    )


def arguments(flags):
    return [word for name, value in flags.items() for word in (f"--{name}", str(value))]


def relative_error(actual, expected):
    expected = torch.as_tensor(expected)
    return ((actual.cpu() - expected.cpu()).norm() / expected.norm().cpu()).item()


def forget_backbone():
    """For a test that changes its weights."""
    _loaded.clear()
